"""Fine-tuning on constraints and references, and steering of a trained policy."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from tcfm.core.backend import InferenceRequest, ProcessedObservation
from tcfm.core.cell import load_cell
from tcfm.core.constraints import Constraints, HalfSpace
from tcfm.core.errors import TcfmError
from tcfm.core.policy_spec import PolicySpec
from tcfm.datasets.preparation import prepare_fine_tuning_data
from tcfm.deploy.onnx_backend import make_onnx_policy
from tcfm.policy import load
from tcfm.policy.backends.factory import make_torch_policy
from tcfm.policy.checkpoint import Checkpoint
from tcfm.policy.config import TuningConfig
from tcfm.policy.export import export_to_onnx
from tcfm.policy.model import PolicyModel
from tcfm.policy.steering import torch_function
from tcfm.policy.training.fine_tuning import FineTuner

pytestmark = pytest.mark.slow

CEILING = HalfSpace((0, 0, 0.03), (0, 0, -1))
METRES_PER_UNIT = 0.01


@pytest.fixture(scope="module")
def two_route_dataset(reach_dataset):
    """Twelve episodes in which the tool rises, and moves left in the even episodes and right in the odd ones."""
    template = {key: frames[:12] for key, frames in reach_dataset.episodes[0].items()}
    episodes = []
    for lateral_step in [1, -1] * 6:
        actions = np.tile(np.float32([0, lateral_step, 0.6, 0.3]), (12, 1))
        # The policy's output would be clamped in a constant column.
        actions[:, [0, 2]] += np.float32(np.linspace(0, 0.02, 12))[:, None]
        positions = METRES_PER_UNIT * (actions.cumsum(axis=0) - actions)[:, :3]
        episodes.append(template | {"action": actions, "state": np.hstack([positions, template["state"][:, 3:]])})
    return replace(reach_dataset, action=replace(reach_dataset.action, rate_hz=20, gripper=3), episodes=episodes)


@pytest.fixture(scope="module")
def base_run(make_trainer, two_route_dataset, tmp_path_factory):
    """The directory of a run that was trained on both routes."""
    run_directory = tmp_path_factory.mktemp("base")
    trainer = make_trainer("training.steps=200", "augment.yaw=0", "augment.mirror=0", source=two_route_dataset)
    list(trainer.run(run_directory))
    return run_directory


@pytest.fixture
def make_fine_tuner(base_run, two_route_dataset, device):
    def make(method, step_count, constraints=None):
        checkpoint = Checkpoint(base_run)
        policy_spec, demonstrations = prepare_fine_tuning_data(checkpoint.policy_spec, two_route_dataset)
        tuning = TuningConfig(method, weight=20, learning_rate=4e-3)
        return FineTuner(checkpoint, policy_spec, demonstrations, tuning, constraints, step_count, device=device)

    return make


def plan_first_chunks(policy, source):
    """Return the (episode_count, horizon, action_dim) chunks for each episode's first frame."""
    policy.reset(seed=0)
    return np.array([policy.plan({key: frames[0] for key, frames in episode.items()}) for episode in source])


def compute_max_heights(chunks):
    return METRES_PER_UNIT * chunks[..., 2].cumsum(axis=1).max(axis=1)


@pytest.mark.parametrize(
    "constraints",
    [Constraints([CEILING]), Constraints(oracles=[lambda points: points[:, 2] < 0.03])],
    ids=["fm_dd", "fm_re"],
)
def test_learned_ceiling_holds_without_steering(
    make_fine_tuner, base_run, two_route_dataset, tmp_path, device, constraints
):
    list(make_fine_tuner("auto", 150, constraints).run(tmp_path))
    base_chunks = plan_first_chunks(load(base_run, device), two_route_dataset)
    tuned_chunks = plan_first_chunks(load(tmp_path, device), two_route_dataset)
    assert compute_max_heights(base_chunks).mean() > 0.04
    assert compute_max_heights(tuned_chunks).mean() < 0.03
    assert np.abs(tuned_chunks[..., 1]).mean() > 0.6
    exported_policy = make_onnx_policy(export_to_onnx(Checkpoint(tmp_path).load_model()))
    np.testing.assert_allclose(plan_first_chunks(exported_policy, two_route_dataset), tuned_chunks, atol=1e-3)


# SPG is learned, and a network this small misses a few samples. Without guidance, each sample takes a given side with
# probability 1/2, so 10 or more of 12 take it with probability 79/4096, and both sides pass with probability 0.0004.
@pytest.mark.parametrize(("method", "min_match_count"), [("rmg", 12), ("spg", 10)])
def test_policy_follows_route_of_references(
    make_fine_tuner, base_run, two_route_dataset, tmp_path, device, method, min_match_count
):
    run_directory = base_run
    if method == "spg":
        run_directory = tmp_path
        list(make_fine_tuner("spg", 200).run(run_directory))
    model = Checkpoint(run_directory).load_model()
    for first_episode, direction in enumerate((1, -1)):
        references = replace(two_route_dataset, episodes=two_route_dataset.episodes[first_episode::2])
        chunks = plan_first_chunks(make_torch_policy(model, torch.device(device), references), two_route_dataset)
        assert (direction * chunks[..., 1].mean(axis=1) > 0.5).sum() >= min_match_count


@pytest.mark.parametrize(("method", "constraints"), [("fm_dd", Constraints([CEILING])), ("all", None)])
def test_resumed_fine_tuning_equals_uninterrupted_fine_tuning(make_fine_tuner, tmp_path, method, constraints):
    interrupted = make_fine_tuner(method, 6, constraints)
    interrupted.record.config.training.checkpoint_every = 3
    list(islice(interrupted.run(tmp_path), 4))
    resumed = make_fine_tuner(method, 6, constraints)
    resumed.resume(Checkpoint(tmp_path))
    resumed.run_to_completion()
    uninterrupted = make_fine_tuner(method, 6, constraints)
    uninterrupted.run_to_completion()
    expected = uninterrupted.policy_model.state_dict()
    torch.testing.assert_close(resumed.policy_model.state_dict(), expected, rtol=0, atol=0)


# Gradient guidance may leave a violation at the chunk's end, which is then truncated, so an earlier action is checked.
@pytest.mark.parametrize(
    ("method", "action_index"),
    [("hardflow", -1), ("conicflow_t", -1), ("conicflow_h", -1), ("gradient", 3), ("step_projection", -1)],
)
def test_sampler_method_satisfies_torch_function_without_stopping(
    base_run, two_route_dataset, device, method, action_index
):
    constraints = Constraints(functions=[torch_function(lambda points: torch.sub(points[:, 2], 0.03))], method=method)
    chunks = plan_first_chunks(load(base_run, device, constraints), two_route_dataset)
    assert compute_max_heights(chunks).max() < 0.0251
    assert np.abs(chunks[:, action_index, 1]).mean() > 0.5


def test_load_rejects_function_without_gradient(base_run):
    constraints = Constraints(functions=[lambda points: np.hypot(*points.T[:2]) - 1], method="gradient")
    with pytest.raises(TcfmError, match=r"functions\[0\] failed on torch"):
        load(base_run, "cpu", constraints)


def test_reward_moves_end_of_chunk(base_run, two_route_dataset, device):
    constraints = Constraints(method="hardflow", reward=lambda end_positions: 5 * end_positions[:, 0])
    assert plan_first_chunks(load(base_run, device, constraints), two_route_dataset)[..., 0].mean() > 0.1
    assert plan_first_chunks(load(base_run, "cpu"), two_route_dataset)[..., 0].mean() < 0.1


def test_sampler_method_limits_speed_with_tool_axes_and_mu_law(make_config, device):
    cell = load_cell("franka_sim")
    config = make_config("clouds.points=16", preset="tabletop")
    torch.manual_seed(0)
    model = PolicyModel(PolicySpec(cell.observation_spec, cell.action_spec, config.clouds, config.chunking), config)
    model.action_scaler.fit(np.random.default_rng(0).normal(0, 0.005, (50, 7)).astype(np.float32))
    policy = make_torch_policy(model.eval().requires_grad_(False), torch.device(device))
    shapes = model.policy_spec.get_input_shapes()
    state = np.float32([[0.45, 0, 0.2, 0.6, 0.8, 0, 0.8, -0.6, 0, 0.08]])
    noise = np.random.default_rng(0).standard_normal(shapes["noise"], np.float32)
    request = InferenceRequest(
        observation_history=ProcessedObservation(np.zeros(shapes["clouds"], np.float32), state),
        noise=noise,
        prefix=np.zeros_like(noise),
        prefix_length=0,
        executed=noise[:0],
    )

    def measure_max_speed(constraints):
        policy.constrain(constraints)
        return cell.action_spec.rate_hz * np.linalg.norm(policy.infer_chunk(request)[:, :3], axis=1).max()

    assert measure_max_speed(None) > 0.02
    assert 0.009 < measure_max_speed(Constraints(speed=0.01, method="hardflow")) <= 0.01
    assert not policy.report.cut
