"""Compares depth rendering with MuJoCo on OSMesa, and point-cloud preprocessing with Open3D."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ...core.geometry.transforms import look_at
from ...core.policy_spec import PolicySpec
from ...core.specs import Observation, ViewSpec
from ...envs.metaworld import WORKSPACE, MetaWorldEnv
from ...envs.settings import Sensors
from ...perception.camera import PinholeCamera
from ...perception.cloud_io import import_open3d
from ...perception.pipeline import Pipeline
from ...workflows.options import load_preset
from .fixtures import TASK
from .osmesa_renderer import OsMesaDepthRenderer
from .timing import Comparison, Workload, compare_with_baselines

RENDERED_IMAGE_SIZES = (64, 128, 224, 480)
SAMPLED_POINT_COUNTS = (256, 1024)

# Two simulated RealSense D435 cameras, with depth aligned to colour. Positions are in metres in the base frame.
IMAGE_SHAPE = (480, 640)
VERTICAL_FIELD_OF_VIEW = np.radians(42)
CAMERA_POSITIONS = {"left": (-0.55, 0.45, 0.6), "right": (0.55, 0.45, 0.6)}
CAMERA_TARGET = (0, 0.65, 0.05)
NOISE_STD_AT_ONE_METRE = 0.002
HOLE_PROBABILITY = 0.1


def compare_rendering(seed: int) -> Iterator[Comparison]:
    """Time the rendering of one depth image at several sizes."""
    for image_size in RENDERED_IMAGE_SIZES:
        env = MetaWorldEnv(TASK, Sensors(fixed_size=image_size))
        env.reset(seed=seed)
        camera = env.get_camera(env.observation_spec.views[0])
        with OsMesaDepthRenderer(env.model, env.data, camera.shape) as renderer:
            baselines: dict[str, Workload] = {"MuJoCo, OSMesa": partial(renderer.draw, camera)}
            yield from compare_with_baselines(f"depth, {image_size} px", partial(env.scene.capture, camera), baselines)


def real_depth(seed: int, metrics: dict[str, float]) -> Iterator[Comparison]:
    """Time the conversion of two full-size depth images to sampled point clouds.

    Both methods keep the table and the robot, so that they sample the same surfaces.

    Args:
        seed: Seeds the scene and the sensor noise.
        metrics: Receives each method's coverage, as distances from a cropped pixel to its nearest sample.
    """
    env = MetaWorldEnv("bin-picking")
    views = tuple(ViewSpec(name, IMAGE_SHAPE, shows_robot=True) for name in CAMERA_POSITIONS)
    observation = _make_noisy_observation(env, views, seed)
    observation_spec = replace(env.observation_spec, views=views, table_height=None)
    config = load_preset("default")
    full_clouds = [np.asarray(_unproject_with_open3d(view, observation).points) for view in views]
    for point_count in SAMPLED_POINT_COUNTS:
        cloud_settings = replace(config.clouds, points=point_count)
        pipeline = Pipeline(PolicySpec(observation_spec, env.action_spec, cloud_settings, config.chunking))
        run_pipeline = partial(pipeline, observation)
        run_open3d = partial(_sample_with_open3d, views, observation, point_count)
        name = f"two 640 x 480 frames to {point_count} points each"
        yield from compare_with_baselines(name, run_pipeline, {"Open3D": run_open3d})

        samples_by_method = {"tcfm": list(run_pipeline().clouds[..., :3]), "open3d": run_open3d()}
        for method, sampled_clouds in samples_by_method.items():
            distances = _measure_sample_distances(sampled_clouds, full_clouds)
            prefix = f"{method}_{point_count}"
            metrics[f"{prefix}_mean_gap_millimetres"] = 1000 * float(distances.mean())
            metrics[f"{prefix}_99th_percentile_gap_millimetres"] = 1000 * float(np.percentile(distances, 99))


def _make_noisy_observation(env: MetaWorldEnv, views: Sequence[ViewSpec], seed: int) -> Observation:
    rng = np.random.default_rng(seed)
    initial_observation, _ = env.reset(seed=seed)
    observation = {"state": initial_observation["state"]}
    for view in views:
        base_from_camera = look_at(CAMERA_POSITIONS[view.name], CAMERA_TARGET)
        camera = PinholeCamera.from_field_of_view(IMAGE_SHAPE, VERTICAL_FIELD_OF_VIEW, base_from_camera)
        depth = env.scene.capture(camera).depth
        depth = depth + NOISE_STD_AT_ONE_METRE * depth**2 * rng.standard_normal(IMAGE_SHAPE)
        depth[rng.random(IMAGE_SHAPE) < HOLE_PROBABILITY] = 0
        arrays = {"depth": depth, "intrinsics": camera.intrinsics, "base_from_camera": camera.base_from_camera}
        observation |= {view.get_key(name): array.astype(np.float32) for name, array in arrays.items()}
    return observation


def _measure_sample_distances(sampled_clouds: list[np.ndarray], full_clouds: list[np.ndarray]) -> np.ndarray:
    """Return the distance in metres from every point of each full cloud to the nearest sample of the same view."""
    distances = []
    for sampled_cloud, full_cloud in zip(sampled_clouds, full_clouds, strict=True):
        view_distances, _ = KDTree(sampled_cloud).query(full_cloud)
        distances.append(view_distances)
    return np.concatenate(distances)


def _sample_with_open3d(views: Sequence[ViewSpec], observation: Observation, point_count: int) -> list[np.ndarray]:
    clouds = (_unproject_with_open3d(view, observation) for view in views)
    return [np.asarray(cloud.farthest_point_down_sample(point_count).points) for cloud in clouds]


def _unproject_with_open3d(view: ViewSpec, observation: Observation) -> Any:
    """Return a view's Open3D point cloud in the base frame, cropped to the workspace."""
    open3d = import_open3d()
    camera = PinholeCamera.from_view(view, observation)
    height, width = IMAGE_SHAPE
    cloud = open3d.geometry.PointCloud.create_from_depth_image(
        open3d.geometry.Image(observation[view.get_key("depth")]),
        open3d.camera.PinholeCameraIntrinsic(width, height, camera.intrinsics),
        np.linalg.inv(camera.base_from_camera),
        depth_scale=1,
    )
    return cloud.crop(open3d.geometry.AxisAlignedBoundingBox(WORKSPACE.low, WORKSPACE.high))
