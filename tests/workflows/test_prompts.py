import io
import json

import pytest

from tcfm.core.errors import TcfmError
from tcfm.workflows import deploy_policy, record_demonstrations, replay_episode, train_policy
from tcfm.workflows.prompts import TerminalPrompt, use_operator_prompt


class ScriptedPrompt:
    """Gives prepared answers in order."""

    def __init__(self, answers):
        self.remaining_answers = answers.split()

    def choose_answer(self, question, answers, allow_default):
        assert self.remaining_answers[0] in answers
        return self.remaining_answers.pop(0)

    def show_message(self, message): ...

    def announce_episode(self, max_seconds): ...

    def is_stop_requested(self):
        return False


@pytest.mark.parametrize(
    ("typed_text", "allow_default", "expected"),
    [("Y\n", True, "yes"), ("\n", True, "no"), ("\nyes\n", False, "yes"), ("maybe\nno\n", True, "no")],
)
def test_terminal_prompt_returns_first_valid_answer(monkeypatch, typed_text, allow_default, expected):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed_text))
    assert TerminalPrompt().choose_answer("Continue?", ("no", "yes"), allow_default) == expected


def test_terminal_prompt_raises_at_end_of_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    with pytest.raises(TcfmError, match="input has ended"):
        TerminalPrompt().choose_answer("Continue?", ("no", "yes"), allow_default=True)


@pytest.mark.slow
@pytest.mark.realtime
def test_robot_workflows_use_custom_prompt_instead_of_terminal(gantry_cell, tmp_path, capsys):
    prompt = ScriptedPrompt("go start keep no  go start no  go start yes no")
    with use_operator_prompt(prompt):
        recording = record_demonstrations(
            robot=gantry_cell, teleop="my_arm:Sideways", episodes=1, seconds=0.9, out=tmp_path / "data"
        )
        replay = replay_episode(data=recording.output_path, robot=gantry_cell)
        training = train_policy(data=recording.output_path, out=tmp_path / "run", steps=1, device="cpu")
        deployment = deploy_policy(run=training.output_path, robot=gantry_cell, seconds=0.2)
    assert prompt.remaining_answers == []
    assert capsys.readouterr() == ("", "")
    assert recording.episode_count == 1
    assert replay.max_deviation_metres < 0.01
    assert deployment.success_rate == 1
    assert json.loads((deployment.output_path / "result.json").read_text())["successes"] == 1
