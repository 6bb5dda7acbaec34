import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from tcfm.core.cell import load_cell
from tcfm.core.constraints import Constraints
from tcfm.core.errors import TcfmError
from tcfm.core.hardware import Fault
from tcfm.deploy.action_queue import ActionQueue
from tcfm.deploy.chunk_scheduler import ChunkScheduler

CELL = load_cell("franka_sim")
SNAPSHOT = SimpleNamespace(observation={"state": np.float32([0.45, 0, 0.2, 1, 0, 0, 0, -1, 0, 0.08])})
CONTROLLER = SimpleNamespace(read=lambda: SNAPSHOT, dry_run=False)


@pytest.fixture
def policy(make_constant_velocity_policy):
    return make_constant_velocity_policy(CELL)


@pytest.fixture
def synchronous_scheduler(policy):
    scheduler = ChunkScheduler(policy, CELL.period)
    scheduler._latency_tracker.wait_timeout = 0.2  # Long enough for a busy machine.
    return scheduler


def run_tick(scheduler, tick):
    actions = scheduler.get_actions(tick, SNAPSHOT)
    scheduler.record_accepted_actions(tick, actions[:3])
    return actions


def test_start_rejects_a_network_that_is_slower_than_its_chunks_allow(policy):
    with pytest.raises(TcfmError, match=r"A plan takes 40\d ms"):
        ChunkScheduler(policy, CELL.period, added_delay=0.4).start_episode(CONTROLLER)


@pytest.mark.slow
def test_start_raises_a_fault_for_slow_steering(policy):
    def evaluate_slowly(points):
        time.sleep(0.3)
        return -np.ones(len(points))

    scheduler = ChunkScheduler(policy, CELL.period)
    scheduler.warm_up(SNAPSHOT.observation)
    policy.constrain(Constraints(functions=[evaluate_slowly], method="stop"))
    with pytest.raises(Fault, match="A plan takes"):
        scheduler.start_episode(CONTROLLER)


def test_synchronous_chunk_runs_in_its_own_tick_and_a_late_one_is_replaced(policy, synchronous_scheduler):
    scheduler = synchronous_scheduler
    late_tick = 6
    is_released = threading.Event()
    tick = 0

    def label_chunk_with_tick(chunk):
        chunk[:, 0] = tick
        if tick == late_tick:
            assert is_released.wait(5)
        return chunk

    policy.backend.transform_chunk = label_chunk_with_tick
    scheduler.start_episode(CONTROLLER)
    inference_ticks = []
    for tick in range(10):
        inference_ticks.append(run_tick(scheduler, tick)[0, 0])
        if tick == late_tick:
            is_released.set()
            scheduler._pending.future.result()
    assert inference_ticks == [0, 0, 2, 2, 4, 4, 4, 7, 7, 9]
    assert scheduler.pauses == 0
    assert all(len(prefix) == 0 for prefix in policy.backend.prefixes)
    assert scheduler.delays == [0] * 4


@pytest.mark.parametrize(("constraints", "expected_length"), [(None, 0), (Constraints(speed=1.0), 1)])
def test_lookahead_of_one_tick_has_a_prefix_only_under_constraints(policy, constraints, expected_length):
    policy.constrain(constraints)
    scheduler = ChunkScheduler(policy, period=1.0, added_delay=0.02)
    scheduler.start_episode(CONTROLLER)
    for tick in range(4):
        run_tick(scheduler, tick)
        if scheduler._pending:
            scheduler._pending.future.result()
    assert scheduler.delays == [1]
    assert len(policy.backend.prefixes[-1]) == expected_length


def test_inference_receives_the_actions_of_skipped_ticks(policy, synchronous_scheduler, monkeypatch):
    scheduler = synchronous_scheduler
    scheduler.start_episode(CONTROLLER)
    executed_arguments = []
    plan = policy.plan

    def record_and_plan(observation, prefix, executed):
        executed_arguments.append(executed)
        return plan(observation, prefix, executed)

    monkeypatch.setattr(policy, "plan", record_and_plan)
    accepted_actions = np.arange(21.0).reshape(3, 7)
    scheduler.get_actions(0, SNAPSHOT)
    scheduler.record_accepted_actions(0, accepted_actions)
    scheduler.get_actions(3, SNAPSHOT)
    np.testing.assert_equal(executed_arguments, [accepted_actions])


def test_action_queue_blends_pose_deltas_but_not_the_gripper():
    queue = ActionQueue()
    queue.set_chunk(np.zeros((16, 7)), start_tick=0)
    queue.blend_chunk(np.ones((16, 7)), start_tick=2, blend_tick=6, blend_length=3)
    actions = queue.get_actions(6)
    np.testing.assert_allclose(actions[:5, 0], [0.25, 0.5, 0.75, 1, 1])
    np.testing.assert_equal(actions[:, 6], 1)
