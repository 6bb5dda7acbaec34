"""The keys that `import` and `inspect` share."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from ..datasets.schema import ActionSchema, DatasetSchema, StateSchema, ViewSchema
from .options import option


@dataclass
class DataOptions:
    data: Path = option("A dataset in any supported layout, or a PLY, PCD or 16-bit PNG scan")
    spec: Path | None = option("A YAML file with any of the keys from action to table_height", None)
    action: ActionSchema = option("The key, columns, units and frame of the action", ActionSchema())
    state: StateSchema = option("The keys, columns and units of the state", StateSchema())
    views: dict[str, ViewSchema] = field(default_factory=dict, metadata={"help": "The point clouds or depth cameras"})
    filter_key: str | None = option("The episodes under robomimic's mask/, or all. Default: train, if present", None)
    rate_hz: float | None = option("The number of actions per second", None)
    workspace: list[float] | None = option("The crop, as [x,y,z,x,y,z] of its low and high corners in metres", None)
    table_height: float | None = option("The table's height in metres, to remove its points", None)

    def resolve_schema(self, declared_schema: DatasetSchema) -> DatasetSchema:
        """Merge the dataset's declared schema, the `spec` file and these options, in increasing precedence."""
        option_names = [schema_field.name for schema_field in fields(DatasetSchema) if hasattr(self, schema_field.name)]
        overrides = DatasetSchema(**{name: getattr(self, name) for name in option_names})
        schema = declared_schema
        if self.spec:
            schema = schema.merge_overrides(DatasetSchema.read(self.spec).with_dataset_keys(overrides))
        return schema.merge_overrides(overrides)
