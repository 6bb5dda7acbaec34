"""The policy spec: everything that a runtime needs besides the network. Every checkpoint and export stores one."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import msgspec

from .actions import ActionRepresentation, ArmResponse, make_action_representation
from .errors import TcfmError, require, require_range
from .gripper import GripperSignals
from .policy_spec_migration import POLICY_SPEC_VERSION, get_min_reader_version, upgrade_policy_spec
from .source_format import SourceFormat
from .specs import ActionSpec, BoundingBox, ObservationSpec, Vector, list_differences, list_view_differences

POLICY_SPEC_KEY = "tcfm.card"

logger = logging.getLogger(__name__)


@dataclass
class CloudSettings:
    """How each view is converted to a point cloud.

    Attributes:
        points: The number of points that are sampled from each view.
        color: Append RGB in [0, 1] to each point.
        wrist_radius: A wrist view keeps only the points within this distance of the tool, in metres.
        table_margin: Points within this distance of the table top are removed, in metres. Sensor noise widens it.
        background: Learn which regions are occupied in every demonstration, sample them sparsely, and flag their
            points.
        crop: [x_min, y_min, z_min, x_max, y_max, z_max] of a box in metres, which replaces the data's workspace.
        despeckle: Remove isolated depth readings, flying pixels, and thin slices of objects outside the crop box.
            Also subsample large images.
        persistent_background: Require the background to be present both early and late in a demonstration. Otherwise
            an object counts as background wherever every demonstration picks it up or carries it.
        background_weight: Multiplies the distances of background points in farthest-point sampling. A lower weight
            samples the background more sparsely.
        min_pixels: With `despeckle`, a large depth image is subsampled to no fewer than this many pixels.
        min_pixels_per_point: With `despeckle`, a subsampled image also keeps this many pixels per sampled point.
    """

    points: int
    color: bool
    wrist_radius: float
    table_margin: float
    background: bool
    crop: list[float] | None = None
    despeckle: bool = False
    persistent_background: bool = False
    background_weight: float = 0.35
    min_pixels: int = 320 * 240
    min_pixels_per_point: int = 64

    def __post_init__(self) -> None:
        require_range("clouds.points", self.points, 1, 65_536)
        require_range("clouds.wrist_radius", self.wrist_radius, 0.01, 10)
        require_range("clouds.table_margin", self.table_margin, 0, 0.1)
        require_range("clouds.background_weight", self.background_weight, 0.01, 1)
        require_range("clouds.min_pixels", self.min_pixels, 1, 4096 * 4096)
        require_range("clouds.min_pixels_per_point", self.min_pixels_per_point, 1, 4096)
        if self.crop is not None:
            for coordinate in self.crop:
                require_range("Each number in clouds.crop", coordinate, -1000, 1000)
            BoundingBox.from_corners(self.crop, "clouds.crop")

    @property
    def crop_box(self) -> BoundingBox | None:
        return None if self.crop is None else BoundingBox.from_corners(self.crop, "clouds.crop")

    @property
    def channels(self) -> int:
        """The number of values per point: x, y and z, then RGB and the background flag where they are enabled."""
        channel_count = 3
        if self.color:
            channel_count += 3
        if self.background:
            channel_count += 1
        return channel_count


@dataclass
class Chunking:
    """The policy's observation and action horizons, in control steps. Action 0 of a chunk is for the current step.

    Attributes:
        history: The number of observations that each chunk is predicted from.
        horizon: The number of actions in a chunk.
        execute: The number of actions that are executed before the next chunk is predicted.
        max_prefix: The maximum number of leading actions that a caller may fix in advance.
    """

    history: int
    horizon: int
    execute: int
    max_prefix: int

    def __post_init__(self) -> None:
        require_range("chunking.history", self.history, 1, 64)
        require_range("chunking.horizon", self.horizon, 1, 1024)
        require(
            1 <= self.execute <= self.horizon,
            f"chunking.execute must be from 1 to the horizon ({self.horizon}), not {self.execute}.",
        )
        require(
            0 <= self.max_prefix < self.horizon,
            f"chunking.max_prefix must be from 0 to below the horizon ({self.horizon}), not {self.max_prefix}.",
        )


@dataclass(frozen=True)
class ResamplingSettings:
    """How demonstrations are resampled along the end effector's path.

    Attributes:
        speed: Slower motion is merged into steps of this speed in m/s, or of the operator's top speed if that is less.
        angular_speed: The corresponding speed for rotation, in rad/s.
        approach_rate: Near a grasp, a release or the end, the speed is this many times the remaining distance, in 1/s.
        min_speed_fraction: The minimum fraction of `speed` and `angular_speed`. Slower motion counts as a pause.
        gripper_margin_seconds: The time that is kept after the gripper has stopped moving.
        final_hold_seconds: The longest pause that is kept at the end of an episode.
        commitment: The policy executes a chunk until it has moved this many times the operator's precision.
    """

    speed: float = 0.12
    angular_speed: float = 1.2
    approach_rate: float = 5.0
    min_speed_fraction: float = 0.15
    gripper_margin_seconds: float = 0.1
    final_hold_seconds: float = 0.6
    commitment: float = 3.0


@dataclass(frozen=True)
class VoxelMap:
    """An occupancy grid in the base frame.

    Attributes:
        low: The grid's minimum corner, in metres.
        size: The edge length of a voxel, in metres.
        shape: The number of voxels along x, y and z.
        occupied: One bit per voxel in C order, compressed with zlib.
    """

    low: Vector
    size: float
    shape: tuple[int, int, int]
    occupied: bytes


@dataclass(frozen=True)
class Provenance:
    """The origin of a set of demonstrations.

    Attributes:
        environment: The keyword arguments that rebuild the simulated environment, if there was one.
        seeds: The episodes' reset seeds, which evaluation must not reuse.
        source_format: The format of the file that the demonstrations were converted from, if they were.
    """

    environment: dict[str, object] = field(default_factory=dict)
    seeds: tuple[int, ...] = ()
    source_format: SourceFormat | None = None

    def check_seeds_held_out(self, seeds: Iterable[int], key: str = "seed") -> None:
        """Raise if a demonstration used any of `seeds`. `key` is the config key that the message says to change."""
        if reused_seeds := set(self.seeds).intersection(seeds):
            raise TcfmError(
                f"Seed {min(reused_seeds)} was a training demonstration. Use {key}={max(self.seeds) + 1} or higher."
            )


@dataclass(frozen=True)
class InitialStateSummary:
    """The first frames of the demonstrations, against which deployment detects an out-of-distribution start.

    Attributes:
        states: The initial states of some of the episodes.
        scene: Voxel-downsampled points from the fixed views' first frames, in whole centimetres.
    """

    states: list[list[float]]
    scene: list[tuple[int, int, int]]


@dataclass(frozen=True)
class ViewRange:
    """The statistics of one view in the training data.

    Attributes:
        near_distance: The largest distance of a frame's near readings, from the camera or from a cloud's origin.
        principal_points: Each distinct (cx, cy) of a depth camera, as fractions of the image's width and height.
        is_always_visible: Whether the view had points in the crop at the start of every episode.
    """

    near_distance: float
    principal_points: list[tuple[float, float]]
    is_always_visible: bool


@dataclass(frozen=True)
class ObservationRanges:
    """The magnitudes of the training observations, which reveal an observation in another unit.

    Attributes:
        state_low: The minimum of each state column.
        state_high: The maximum of each state column.
        views: The statistics of each view, by name.
    """

    state_low: list[float]
    state_high: list[float]
    views: dict[str, ViewRange]


@dataclass(frozen=True)
class PolicySpec:
    """A policy's inputs, outputs and preprocessing, with a summary of its training data.

    Attributes:
        observation: The observations of the training data.
        action: The actions of the training data, which are the ones that the policy returns.
        clouds: The point-cloud preprocessing.
        chunking: The observation and action horizons.
        background: The voxels that are occupied in nearly every demonstration, if they were learned.
        provenance: The origin of the demonstrations.
        starts: The demonstrations' initial states.
        controller_response: Per arm, the motion that the actions achieved. None if it is what `action` declares.
        resampling: How the demonstrations were resampled. None if they were used frame by frame.
        operator_precision: The length in metres below which the demonstrations' positioning is noise.
        ignores_tilt: Whether the network observes only the end effector's heading, and not its roll or pitch.
        gripper: How the demonstrations operated the gripper, if they did.
        observation_ranges: The magnitudes of the training observations. If None, only generic checks apply.
        unfinished_steps: The completed and planned step counts, if training stopped before these weights were final.
        version: The format version, which `policy_spec_migration` manages.
    """

    observation: ObservationSpec
    action: ActionSpec
    clouds: CloudSettings
    chunking: Chunking
    background: VoxelMap | None = None
    provenance: Provenance = field(default_factory=Provenance)
    starts: InitialStateSummary | None = None
    controller_response: tuple[ArmResponse, ...] | None = None
    resampling: ResamplingSettings | None = None
    operator_precision: float | None = None
    ignores_tilt: bool = False
    gripper: GripperSignals | None = None
    observation_ranges: ObservationRanges | None = None
    unfinished_steps: tuple[int, int] | None = None
    version: int = POLICY_SPEC_VERSION

    @cached_property
    def action_representation(self) -> ActionRepresentation:
        return make_action_representation(self.action, self.controller_response)

    @property
    def canonical_action(self) -> ActionSpec:
        """The spec of the actions that the network predicts."""
        return self.action_representation.canonical_spec

    def require_fit(self, observation: ObservationSpec, action: ActionSpec, where: str) -> None:
        """Raise unless an environment or robot observes and acts as the training data did.

        Args:
            observation: The observation spec of the environment or robot. It may have additional views.
            action: Its action spec.
            where: Its name, for the error message.
        """
        differences = list_differences(self.action, action)
        differences += list_differences(self.observation, observation, ignore=("views",))
        available_views = {view.name: view for view in observation.views}
        for view in self.observation.views:
            if view.name in available_views:
                view_differences = list_view_differences(view, available_views[view.name])
                differences += [f"view '{view.name}': {difference}" for difference in view_differences]
            else:
                differences.append(f"view '{view.name}' is missing")
        require(not differences, f"The policy does not fit {where}: {'; '.join(differences)}.")

    def warn_if_unfinished(self) -> None:
        if self.unfinished_steps:
            logger.warning(
                "this policy is unfinished: training stopped at step %d of %d. `tcfm train resume=true` completes it.",
                *self.unfinished_steps,
            )

    def get_input_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array that a backend takes for one chunk, without a batch axis."""
        history = self.chunking.history
        chunk_shape = (self.chunking.horizon, self.canonical_action.dimension)
        return {
            "clouds": (history, len(self.observation.views), self.clouds.points, self.clouds.channels),
            "state": (history, len(self.observation.state_names)),
            "noise": chunk_shape,
            "prefix": chunk_shape,
        }

    def to_json(self) -> str:
        version = get_min_reader_version(asdict(self.clouds))
        return msgspec.json.encode(replace(self, version=version)).decode()

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], source_name: object) -> PolicySpec:
        """Read a spec of any released version from the metadata of a checkpoint or an ONNX model."""
        require(POLICY_SPEC_KEY in metadata, f"{source_name} was not written by tcfm: it has no policy card.")
        try:
            stored_fields = msgspec.json.decode(metadata[POLICY_SPEC_KEY], type=dict)
            return msgspec.convert(upgrade_policy_spec(stored_fields, source_name), cls)
        except (msgspec.DecodeError, msgspec.ValidationError) as error:
            raise TcfmError(f"{source_name} has a damaged policy card: {error}.") from error
