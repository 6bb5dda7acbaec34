"""The manual's Python blocks and the examples run, at small sizes, and its reference and links are current."""

import re
import runpy
from pathlib import Path

import pytest

from tcfm import workflows
from tcfm.cli.reference import format_reference

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SMALL_SIZES = {
    "collect_demonstrations": {"episodes": 1},
    "train_policy": {"steps": 2, "device": "cpu"},
    "evaluate_policy": {"episodes": 1, "step_limit": 2},
}


def find_blocks(page_name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page_name).read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def use_small_sizes(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, sizes in SMALL_SIZES.items():
        workflow = getattr(workflows, name)
        monkeypatch.setattr(workflows, name, lambda workflow=workflow, sizes=sizes, **keys: workflow(**keys | sizes))


@pytest.mark.slow
def test_python_and_constraints_pages_run(run_manual_blocks):
    namespace = run_manual_blocks("python.md")
    assert 0 <= namespace["result"].success_rate <= 1
    assert namespace["episode"]["action"].shape[1] == 4
    assert len(namespace["store"]) == 1

    Path("cell.yaml").write_text(find_blocks("constraints.md", "yaml")[0])
    assert run_manual_blocks("constraints.md")["policy"].constraints.keep_out


@pytest.mark.slow
def test_examples_run(capsys):
    for name in ("train_and_evaluate", "avoid_obstacle", "write_demonstrations"):
        runpy.run_path(ROOT / f"examples/{name}.py", run_name="__main__")
    output = capsys.readouterr().out
    assert "Success rate:" in output
    assert int(re.search(r"Least clearance: (-?\d+) mm", output)[1]) > 0
    assert Path("runs/reach/checkpoint.safetensors").is_file()


def test_configuration_reference_is_current():
    assert (ROOT / "docs/configuration.md").read_text() == format_reference()


def test_every_config_key_has_description():
    assert not re.findall(r"^\| `(\S+)` \|.*\|  \|$", format_reference(), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
