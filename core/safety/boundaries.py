"""Everything that an arm must stay clear of, reduced at each tick to the planes near it."""

import numpy as np

from ..cell import Cell
from ..constraints import Box, Capsule, Cloud, Constraints, Sphere
from ..constraints.evaluator import CHECK_MARGIN_FRACTION
from ..errors import ConstraintViolationError, TcfmError
from ..hardware import ConstraintFault, Fault
from .collision_model import TOOL_FRAME, CollisionModel, Load, Spheres, join_spheres
from .half_spaces import CONVEX_ZONE, HALF_SPACE, collect_half_spaces, pair_points_with_faces
from .stopping_path import OVERSHOOT_SECONDS, transform_points

BOX_NAME = "limits.box"
TABLE_NAME = "the table"
FORCE_NAME = "limits.force"
BOX_MARGIN = 0.005  # metres. Friction and the elbow's own motion keep a compliant arm this far off a resting target.
TABLE_THICKNESS = 1.0  # metres. Nothing may go under the table either.
CONTACT_SPEED = 0.03  # m/s at which a load may descend where it could meet the table
LOAD_MARGIN_FACTOR = 3  # so that there, it also moves sideways at no more than about 0.1 m/s
SUPPORT_FORCE = 3.0  # newtons upwards, from which the load has met the table
SOFT_FORCE_FRACTION = 0.5  # of limits.force, above which the tool pushes no further
FLOOR_FACE_INDEX = 2
_TOOL_POINT = np.zeros((1, 3))


class Boundaries:
    """The safety box, the table, the force limit and the constraints' shapes, as half-spaces around the arm.

    Attributes:
        limit_names: The limit's name for each `limit_index` of a half-space.
        clouds: The keep-out zones that are not convex, by name. Planes cannot represent them.
        spheres: Those of the arm, then the constraints' ball about the tool, then those of the load.
    """

    def __init__(self, cell: Cell, model: CollisionModel, constraints: Constraints | None, reach: np.ndarray) -> None:
        """`reach` is (2,): the furthest that the tool can move within one plan, in metres and radians."""
        self.limit_names = [BOX_NAME, TABLE_NAME, FORCE_NAME]
        self.clouds: dict[str, Cloud] = {}
        self._cell = cell
        self._model = model
        self._constraints = constraints
        self._reach = reach
        self._box_faces = _make_box(cell.limits.box).get_faces()
        self._inner_faces = self._box_faces - [0, 0, 0, BOX_MARGIN]
        if cell.table_height is not None:  # the table itself stops a hand that settles lower than its target
            floor_height = cell.limits.box[2]
            floor_margin = np.clip(floor_height - cell.table_height, 0, BOX_MARGIN)
            self._inner_faces[FLOOR_FACE_INDEX, 3] = -floor_height - floor_margin
        self._fixed_half_spaces = [self._pair_with_faces(model.hand_points, self._inner_faces, BOX_NAME)]
        self._fixed_spheres = [model.spheres]
        zones = []
        if constraints:
            ball = Spheres(
                _TOOL_POINT, np.array([constraints.get_required_clearance(0)], float), np.array([TOOL_FRAME])
            )
            self._fixed_spheres.append(ball)
            for index, region in enumerate(constraints.keep_in):
                self.limit_names.append(f"keep_in[{index}]")
                faces = region.get_faces() - [0, 0, 0, constraints.get_required_clearance(CHECK_MARGIN_FRACTION)]
                self._fixed_half_spaces.append(self._pair_with_faces(_TOOL_POINT, faces, self.limit_names[-1]))
            for index, solid in enumerate(constraints.keep_out):
                self.limit_names.append(f"keep_out[{index}]")
                if isinstance(solid, Cloud):
                    self.clouds[self.limit_names[-1]] = solid
                elif isinstance(solid, Sphere | Capsule | Box):
                    margin = CHECK_MARGIN_FRACTION * constraints.margin
                    zones.append((*solid.get_core_box(), solid.radius, margin, True, len(self.limit_names) - 1))
                else:
                    raise TcfmError(
                        f"keep_out[{index}] is a {type(solid).__name__}, which a robot cannot be kept from."
                    )
        self._keep_out_count = len(zones)
        if cell.table_height is not None:
            # Its edges are not known, so it is taken to be wherever the hand may go or the cameras look.
            corners = np.reshape([*cell.limits.box, *cell.workspace], (4, 3))
            low = (*corners.min(axis=0)[:2], cell.table_height - TABLE_THICKNESS)
            table = _make_box([*low, *corners.max(axis=0)[:2], cell.table_height])
            zones.append((*table.get_core_box(), 0, 0, False, self.limit_names.index(TABLE_NAME)))
        self._zones = np.array(zones, CONVEX_ZONE)
        self._assemble(None)

    def set_load(self, load: Load | None) -> None:
        if load is not self._load:
            self._assemble(load)

    def measure_box_excess(self, base_from_tool: np.ndarray) -> np.ndarray:
        """Return the (6,) metres by which the hand is past each side of the box."""
        points = base_from_tool[:3, :3] @ self._model.hand_points.T + base_from_tool[:3, 3:]
        return (self._box_faces[:, :3] @ points).max(axis=1) - self._box_faces[:, 3]

    def linearize(self, frames: np.ndarray, target: np.ndarray, force: np.ndarray | None) -> np.ndarray:
        """Return the half-spaces for one plan, which are valid until the next call.

        Args:
            frames: (links + 1, 4, 4) the measured frames of the links, and then of the tool.
            target: (3,) the position that is due.
            force: (3,) the measured external force.

        Raises:
            Fault: If the tool breaks a constraint, or a link is inside a keep-out zone.
        """
        tool_half_spaces = self._tool_half_spaces
        if force is not None and (force_norm := np.linalg.norm(force)) > SOFT_FORCE_FRACTION * self._cell.limits.force:
            face = np.append(-force, -force @ target) / force_norm
            force_row = self._pair_with_faces(_TOOL_POINT, face[None], FORCE_NAME, margin_factor=0)
            tool_half_spaces = np.concatenate([tool_half_spaces, force_row])
        spheres = self.spheres
        centres = transform_points(frames, spheres.centres, spheres.owners)
        row_count, distances = collect_half_spaces(
            tool_half_spaces,
            self._zones,
            spheres.centres,
            centres,
            spheres.radii,
            spheres.owners,
            frames[TOOL_FRAME],
            self._reach,
            self._buffer,
        )
        if self._constraints:
            self._check_constraints(self._constraints, centres, distances[: self._keep_out_count])
        half_spaces = self._buffer[:row_count]
        if force is not None and force[2] > SUPPORT_FORCE:
            half_spaces["creep"] = 0
        return half_spaces

    def _assemble(self, load: Load | None) -> None:
        self._load = load
        self.spheres = join_spheres(self._fixed_spheres + ([load.spheres] if load else []))
        self._tool_half_spaces = np.concatenate(self._fixed_half_spaces + (self._confine_load(load) if load else []))
        force_row_count = 1
        max_row_count = len(self._tool_half_spaces) + force_row_count + len(self._zones) * len(self.spheres.radii)
        self._buffer = np.empty(max_row_count, HALF_SPACE)

    def _confine_load(self, load: Load) -> list[np.ndarray]:
        support_height = self._cell.support_height
        if support_height != self._cell.table_height:
            return [self._pair_with_faces(load.points, self._inner_faces, BOX_NAME)]
        # An object that was taken from the top of another is shorter than its bound. So it may still be lowered, but
        # so slowly that the force limit can stop it.
        creep = CONTACT_SPEED * (self._cell.period + OVERSHOOT_SECONDS)
        table_face = np.array([[0, 0, -1, -support_height]])
        return [
            self._pair_with_faces(load.points, np.delete(self._inner_faces, FLOOR_FACE_INDEX, axis=0), BOX_NAME),
            self._pair_with_faces(load.points, table_face, TABLE_NAME, margin_factor=LOAD_MARGIN_FACTOR, creep=creep),
        ]

    def _pair_with_faces(self, points: np.ndarray, faces: np.ndarray, name: str, **options: float) -> np.ndarray:
        return pair_points_with_faces(points, faces, self.limit_names.index(name), **options)

    def _check_constraints(self, constraints: Constraints, centres: np.ndarray, zone_distances: np.ndarray) -> None:
        """Raise a fault if the tool's ball touches a boundary, or the centre of an arm's sphere is in a zone."""
        ball_index = len(self._model.spheres.radii)
        position = centres[ball_index]
        is_ball_clear = (zone_distances[:, ball_index] >= constraints.get_required_clearance(0)).all() and (
            constraints.faces[:, :3] @ position + constraints.get_required_clearance(0) <= constraints.faces[:, 3]
        ).all()
        if not is_ball_clear or self.clouds or constraints.functions or constraints.oracles:
            try:
                constraints.check_position(position, "The tool")
            except ConstraintViolationError as error:
                raise ConstraintFault(str(error), error.constraint_name) from error
            except TcfmError as error:
                raise Fault(str(error)) from error
        link_distances = [*zone_distances[:, :ball_index]]
        link_distances += [cloud.distance(centres[:ball_index]) - cloud.radius for cloud in self.clouds.values()]
        if np.min(link_distances, initial=0) < 0:
            zone_index, sphere_index = np.unravel_index(np.argmin(link_distances), np.shape(link_distances))
            zone_names = [self.limit_names[index] for index in self._zones["limit_index"][: self._keep_out_count]]
            raise Fault(
                f"The arm's link '{self._model.link_names[self.spheres.owners[sphere_index]]}', at "
                f"{centres[sphere_index].round(3).tolist()}, already breaks {[*zone_names, *self.clouds][zone_index]}."
            )


def _make_box(corners: list[float]) -> Box:
    return Box((corners[0], corners[1], corners[2]), (corners[3], corners[4], corners[5]))
