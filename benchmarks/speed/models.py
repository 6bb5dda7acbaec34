"""Compares the inference and training latency of the `default` preset with those of the other presets."""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...core.backend import stack_observations
from ...core.policy import Policy
from ...core.specs import Observation
from ...core.utils.parallel import get_core_count, measure_peak_megabytes
from ...datasets.preparation import prepare_training_data
from ...deploy.onnx_backend import make_onnx_policy
from ...envs.collection import collect_in_memory
from ...envs.metaworld import MetaWorldEnv
from ...envs.settings import Sensors
from ...policy import devices
from ...policy.backends.factory import EagerBackend, make_torch_policy
from ...policy.export import export_to_onnx
from ...policy.model import PolicyModel
from ...policy.training.trainer import Trainer
from ...workflows.options import load_preset
from .fixtures import TASK
from .timing import ROUND_COUNT, Comparison, Workload, compare_with_baselines, measure_mean_milliseconds

DEMONSTRATION_COUNT = 10
OBSERVED_FRAME_INDEX = 20
DP3_PRESETS = ("simple_dp3", "dp3")
DP3_STEP_COUNT = 200
TIMED_STEP_COUNT = 16  # The trajectory losses are computed periodically, and this is one whole period.


class BenchmarkModels:
    """Makes trainers and policies for one task. The DP3 presets get DP3's single 128 px camera."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._two_view_source = collect_in_memory(MetaWorldEnv(TASK, Sensors()), seed, DEMONSTRATION_COUNT)
        single_view_env = MetaWorldEnv(TASK, Sensors(fixed_size=128, wrist_size=0))
        self._single_view_source = collect_in_memory(single_view_env, seed, DEMONSTRATION_COUNT)

    def make_trainer(self, preset: str, device: str) -> Trainer:
        config = load_preset(preset)
        source = self._single_view_source if preset in DP3_PRESETS else self._two_view_source
        policy_spec, training_data = prepare_training_data(source, config.clouds, config.chunking)
        return Trainer(policy_spec, training_data, config, self._seed, device)

    def make_model(self, preset: str) -> PolicyModel:
        """Return an untrained model, since latency does not depend on the weights."""
        return self.make_trainer(preset, "cpu").policy_model

    def get_observation(self, policy: Policy) -> Observation:
        """Return a frame of a demonstration with the views that `policy` takes."""
        has_single_view = len(policy.card.observation.views) == 1
        source = self._single_view_source if has_single_view else self._two_view_source
        return {key: frames[OBSERVED_FRAME_INDEX] for key, frames in source.episodes[0].items()}

    def make_inference_workload(self, policy: Policy) -> Workload:
        """Return a function that samples one action chunk from preprocessed point clouds."""
        chunking = policy.card.chunking
        history = stack_observations([policy.preprocess(self.get_observation(policy))] * chunking.history)
        chunk_shape = (chunking.horizon, policy.card.canonical_action.dimension)
        noise = np.random.default_rng(self._seed).standard_normal(chunk_shape, np.float32)
        prefix = np.zeros(chunk_shape, np.float32)
        prefix_length = 0
        return partial(policy.backend.infer, history, noise, prefix, prefix_length)


def compare_training(models: BenchmarkModels, device: str, metrics: dict[str, float]) -> Iterator[Comparison]:
    """Compare the whole training of `default` with a few steps of `simple_dp3`. `metrics` receives the peak memory."""
    start_time = time.perf_counter()
    models.make_trainer("default", device).run_to_completion()
    milliseconds = 1000 * (time.perf_counter() - start_time)
    metrics["default_training_peak_megabytes"] = measure_peak_megabytes()

    run_dp3_step = partial(_run_training_steps, models.make_trainer("simple_dp3", device), 1)
    run_dp3_step()  # Warm up.
    step_milliseconds = statistics.median(measure_mean_milliseconds(run_dp3_step) for _ in range(3 * ROUND_COUNT))
    baseline_milliseconds = DP3_STEP_COUNT * step_milliseconds
    yield Comparison(
        name="all of default's training",
        milliseconds=milliseconds,
        baseline=f"{DP3_STEP_COUNT} steps of simple_dp3",
        baseline_milliseconds=baseline_milliseconds,
        speedup=baseline_milliseconds / milliseconds,
    )


def compare_cpu_inference(models: BenchmarkModels) -> Iterator[Comparison]:
    """Compare the latency of one `default` chunk, in ONNX Runtime and in torch, with that of the other presets."""
    cpu = devices.choose_device("cpu")
    default_model = models.make_model("default")
    paper_model = models.make_model("paper")
    baseline_policies = {
        f"{preset}, torch": make_torch_policy(models.make_model(preset), cpu) for preset in DP3_PRESETS
    }
    baseline_policies["paper, torch"] = make_torch_policy(paper_model, cpu)
    baseline_policies["paper, ONNX"] = make_onnx_policy(export_to_onnx(paper_model), threads=get_core_count())
    baselines = {name: models.make_inference_workload(policy) for name, policy in baseline_policies.items()}
    fastest_baseline = {"simple_dp3, torch": baselines["simple_dp3, torch"]}

    onnx_policy = make_onnx_policy(export_to_onnx(default_model))
    yield from compare_with_baselines("default chunk, ONNX", models.make_inference_workload(onnx_policy), baselines)
    torch_workload = models.make_inference_workload(make_torch_policy(default_model, cpu))
    yield from compare_with_baselines("default chunk, torch", torch_workload, fastest_baseline)
    plan_from_depth = partial(onnx_policy.plan, models.get_observation(onnx_policy))
    yield from compare_with_baselines("default from depth images, ONNX", plan_from_depth, fastest_baseline)


def compare_cuda_graphs(models: BenchmarkModels, device: str) -> Iterator[Comparison]:
    """Compare CUDA graphs with eager execution, for inference and for training."""
    gpu = devices.choose_device(device)
    for preset in ("default", "paper"):
        model = models.make_model(preset)
        graph_policy = make_torch_policy(model, gpu)
        eager_policy = Policy(graph_policy.card, graph_policy.preprocess, EagerBackend(model, gpu))
        yield from compare_with_baselines(
            f"{preset} chunk, CUDA graph",
            models.make_inference_workload(graph_policy),
            {"eager CUDA": models.make_inference_workload(eager_policy)},
        )

    for preset in ("default", "simple_dp3", "paper"):
        graph_trainer = models.make_trainer(preset, device)
        eager_trainer = models.make_trainer(preset, device)
        eager_trainer.captures = False
        baselines: dict[str, Workload] = {
            "eager CUDA, augmenting one batch at a time": partial(_run_training_steps, eager_trainer)
        }
        if preset == "default":
            baselines["CPU"] = partial(_run_training_steps, models.make_trainer(preset, "cpu"))
        name = f"{TIMED_STEP_COUNT} training steps of {preset}, CUDA graphs"
        yield from compare_with_baselines(name, partial(_run_training_steps, graph_trainer), baselines)


def _run_training_steps(trainer: Trainer, step_count: int = TIMED_STEP_COUNT) -> None:
    for _ in range(step_count):
        trainer.step()
    trainer.optimizer.weights[0].sum().item()  # Reading a weight synchronizes with the device.
