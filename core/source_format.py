"""The keys, units and rotation forms of the file that a dataset was converted from."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .errors import require
from .geometry import rotations
from .specs import ArraySpec, Observation

MAX_ANGLE_RADIANS = 4 * np.pi


@dataclass(frozen=True)
class RotationColumns:
    """The rotation inside a file's state or action vector, and its conversion to a continuous form.

    A delta becomes a rotation vector in radians, and an orientation becomes `6d`. The converted rotation starts at
    the index of the file's first rotation column, and the other columns keep their order.

    Attributes:
        width: The number of columns in the file's vector.
        columns: The indices of the rotation in that vector.
        form: One of `rotations.FORMS`.
        radians_per_unit: The angle that a value of 1 represents, in forms that hold angles.
    """

    width: int
    columns: tuple[int, ...]
    form: str
    is_delta: bool
    radians_per_unit: float = 1.0

    @property
    def converted_form(self) -> str:
        return "rotvec" if self.is_delta else "6d"

    @property
    def converted_columns(self) -> tuple[int, ...]:
        first_column = min(self.columns)
        return tuple(range(first_column, first_column + rotations.get_width(self.converted_form)))

    @property
    def other_columns(self) -> list[int]:
        return [column for column in range(self.width) if column not in self.columns]

    def convert_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Convert the file's (N, width) vectors to float32 vectors with a continuous rotation."""
        values = vectors[:, self.columns]
        if rotations.has_angles(self.form):
            values = values * self.radians_per_unit
            largest_angle = np.abs(values).max()
            require(
                largest_angle < MAX_ANGLE_RADIANS,
                f"An angle is {largest_angle:.4g} radians. For degrees, set radians_per_unit to 0.0174533.",
            )
        values = rotations.convert_form(values, self.form, self.converted_form)
        other_values = vectors[:, self.other_columns]
        first_column = min(self.columns)
        return np.hstack([other_values[:, :first_column], values, other_values[:, first_column:]], dtype=np.float32)

    def restore_vectors(self, converted_vectors: np.ndarray) -> np.ndarray:
        """Invert `convert_vectors`."""
        values = rotations.convert_form(converted_vectors[:, self.converted_columns], self.converted_form, self.form)
        if rotations.has_angles(self.form):
            values = values / self.radians_per_unit
        vectors = np.empty((len(converted_vectors), self.width), np.float32)
        vectors[:, self.columns] = values
        vectors[:, self.other_columns] = np.delete(converted_vectors, self.converted_columns, axis=1)
        return vectors


@dataclass(frozen=True)
class SourceFormat:
    """What a policy needs to accept a file's observations and return its actions.

    Attributes:
        schema: The state and view keys of `tcfm import`, as nested dictionaries.
        arrays: The per-frame shape and type of each observation key that the schema reads.
        calibration: For each calibration key that is constant in the file, its matrix. An observation may omit these.
        action_rotation: The rotation in the file's actions, if conversion changes it.
    """

    schema: dict[str, Any]
    arrays: dict[str, ArraySpec]
    calibration: dict[str, list[list[float]]]
    action_rotation: RotationColumns | None = None


class ObservationConverter(Protocol):
    def __call__(self, observation: Observation) -> Observation | None:
        """Convert an observation in the source format to the spec's keys. Return None if it has those already."""
        ...
