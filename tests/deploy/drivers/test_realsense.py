import time
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from tcfm.core.cell import CameraSetup

HEIGHT = 96
WIDTH = 128


@pytest.fixture
def rs():
    return pytest.importorskip("pyrealsense2", exc_type=ImportError)


def open_realsense(color, **settings):
    from tcfm.deploy.drivers.realsense import RealSense

    return RealSense(None, CameraSetup("", (HEIGHT, WIDTH), "fixed", color=color), **settings)


def make_lens(rs, model=None, coefficients=(0,) * 5):
    lens = rs.intrinsics()
    lens.width = WIDTH
    lens.height = HEIGHT
    lens.fx = 80
    lens.fy = 81
    lens.ppx = 63
    lens.ppy = 48
    lens.model = model or rs.distortion.none
    lens.coeffs = list(coefficients)
    return lens


def write_recording(rs, path, depth_images, color_image=None, color_lens=None):
    """Record a software device whose depth unit is 0.1 mm, and whose two cameras share an origin."""
    device = rs.software_device()
    streams = [("Depth", rs.stream.depth, rs.format.z16, make_lens(rs), depth_images)]
    if color_image is not None:
        streams.append(("Color", rs.stream.color, rs.format.rgb8, color_lens, [color_image] * len(depth_images)))
    sources = []
    for stream_index, (name, stream_type, pixel_format, lens, images) in enumerate(streams):
        stream = rs.video_stream()
        stream.type = stream_type
        stream.uid = stream_index
        stream.fmt = pixel_format
        stream.intrinsics = lens
        stream.width = WIDTH
        stream.height = HEIGHT
        stream.fps = 30
        stream.bpp = images[0].strides[1]
        sensor = device.add_sensor(name)
        sources.append((sensor, sensor.add_video_stream(stream).as_video_stream_profile(), images))
    depth_sensor, depth_profile, _ = sources[0]
    depth_sensor.add_read_only_option(rs.option.depth_units, 0.0001)
    identity = rs.extrinsics()
    identity.rotation = np.eye(3).ravel().tolist()
    identity.translation = [0, 0, 0]
    for _, profile, _ in sources[1:]:
        depth_profile.register_extrinsics_to(profile, identity)
    recorder = rs.recorder(str(path), device)
    for sensor, profile, _ in sources:
        sensor.open(profile)
        sensor.start(rs.frame_queue(16))
    for frame_index in range(len(depth_images)):
        for sensor, profile, images in sources:
            frame = rs.software_video_frame()
            frame.bpp = images[0].strides[1]
            frame.stride = images[0].strides[0]
            frame.pixels = images[frame_index]
            frame.profile = profile
            frame.depth_units = 0.0001
            frame.timestamp = 33.0 * frame_index
            frame.frame_number = frame_index
            frame.domain = rs.timestamp_domain.hardware_clock
            sensor.on_video_frame(frame)
        time.sleep(0.03)
    for sensor, _, _ in sources:
        sensor.stop()
        sensor.close()
    del recorder
    return str(path)


# On a busy machine, librealsense's recorder or playback can drop frames or block.
@pytest.mark.realtime
def test_realsense_replays_a_recording_in_metres(rs, tmp_path):
    images = np.random.default_rng(0).integers(0, 9000, (6, HEIGHT, WIDTH)).astype(np.uint16)
    images[:, 0, 0] = 65_535
    camera = open_realsense(color=False, file=write_recording(rs, tmp_path / "scene.db3", images))
    frames = [camera.read() for _ in range(3)]
    camera.close()
    images[:, 0, 0] = 0
    np.testing.assert_allclose([frame.depth for frame in frames], images[:3] / 10_000, rtol=1e-6)
    np.testing.assert_equal(frames[0].intrinsics, [[80, 0, 63], [0, 81, 48], [0, 0, 1]])


@pytest.mark.realtime
@pytest.mark.parametrize("model_name", ["inverse_brown_conrady", "modified_brown_conrady"])
def test_realsense_color_and_depth_follow_the_pinhole_intrinsics(rs, tmp_path, model_name):
    """Each pixel's colour and depth encode the column at which a pinhole camera sees its ray."""
    lens = make_lens(rs, getattr(rs.distortion, model_name), (-0.15, 0.065, 0, 0, 0))
    # With no tangential terms, both models project as brown_conrady does, which librealsense can invert.
    invertible_lens = make_lens(rs, rs.distortion.brown_conrady, lens.coeffs)
    rays = [rs.rs2_deproject_pixel_to_point(invertible_lens, [x, y], 1) for y, x in np.ndindex(HEIGHT, WIDTH)]
    pinhole_columns = (np.reshape(rays, (HEIGHT, WIDTH, 3))[..., 0] * lens.fx + lens.ppx).clip(0, WIDTH - 1)
    color_image = np.repeat(np.round(2 * pinhole_columns)[..., None], 3, axis=2).astype(np.uint8)
    columns = np.tile(np.arange(WIDTH), (HEIGHT, 1))
    depth_images = np.array([5000 + 10 * columns] * 6, np.uint16)
    recording = write_recording(rs, tmp_path / "scene.db3", depth_images, color_image, lens)
    camera = open_realsense(color=True, file=recording)
    frame = camera.read()
    camera.close()
    interior = np.s_[2:-2, 2:-2]
    assert np.abs(frame.color[..., 0] / 2 - columns)[interior].max() <= 0.5
    is_valid = frame.depth[interior] > 0  # Rounding in `align` leaves a few holes.
    assert is_valid.mean() > 0.9
    assert np.abs((frame.depth - 0.5) * 1000 - columns)[interior][is_valid].max() < 1.5


@pytest.fixture
def live_realsense(rs, monkeypatch):
    """A stand-in for a plugged-in camera, whose frame sets the test can replace."""
    pipeline = MagicMock()
    frames = MagicMock()
    sensor = MagicMock()
    profile = pipeline.start.return_value
    profile.get_device().query_sensors.return_value = [sensor]
    profile.get_device().first_depth_sensor().get_depth_scale.return_value = 0.001
    profile.get_device().get_info = str
    for stream in (profile.get_stream(), frames.get_depth_frame().profile):
        stream.as_video_stream_profile().get_intrinsics.return_value = make_lens(rs)
    frames.get_depth_frame().get_data.return_value = np.ones((HEIGHT, WIDTH), np.uint16)
    frames.get_color_frame().get_data.return_value = np.ones((HEIGHT, WIDTH, 3), np.uint8)
    for frame in (frames, frames.get_depth_frame(), frames.get_color_frame()):
        frame.get_frame_timestamp_domain.return_value = rs.timestamp_domain.global_time
        frame.get_timestamp = lambda: 1000 * time.time()
    pipeline.try_wait_for_frames = lambda timeout: time.sleep(0.03) or (True, frames)
    monkeypatch.setattr(rs, "context", lambda: SimpleNamespace(devices=[SimpleNamespace(get_info=lambda key: "1")]))
    monkeypatch.setattr(rs, "pipeline", lambda: pipeline)
    monkeypatch.setattr(rs, "align", lambda stream: SimpleNamespace(process=lambda frames: frames))
    return SimpleNamespace(frames=frames, sensor=sensor)


@pytest.mark.slow
def test_realsense_fixes_its_frame_rate_and_skips_the_first_second(rs, live_realsense):
    start_time = time.monotonic()
    frame = open_realsense(color=True).read()
    assert frame.time - start_time > 0.95
    live_realsense.sensor.set_option.assert_called_once_with(rs.option.auto_exposure_priority, 0)


def test_realsense_diagnostics_have_the_model_and_firmware(live_realsense):
    diagnostics = open_realsense(color=False).get_diagnostics()
    assert diagnostics["model"] == "camera_info.name"
    assert diagnostics["firmware"] == "camera_info.firmware_version"


@pytest.mark.parametrize("domain_name", ["global_time", "hardware_clock"])
def test_realsense_frame_with_repeated_color_keeps_the_old_time(rs, live_realsense, monkeypatch, domain_name):
    monkeypatch.setattr("tcfm.deploy.drivers.realsense.WARM_UP_SECONDS", 0, raising=False)
    camera = open_realsense(color=True)
    color_frame = live_realsense.frames.get_color_frame()
    color_frame.get_frame_timestamp_domain.return_value = getattr(rs.timestamp_domain, domain_name)
    color_frame.get_timestamp = MagicMock(return_value=1000 * time.time())
    color_frame.get_frame_number.return_value = 7
    first_time = camera.read().time
    assert camera.read().time == pytest.approx(first_time, abs=0.01)
