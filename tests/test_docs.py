"""The demo and the manual's examples run, and the reference is complete."""

import re
from pathlib import Path

import pytest
import typer

import demur.torch
from demur._cli.app import app
from tests.command import Command
from tests.stored_models import write_stripes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("demo"))
    summary = command.ok("demo -o", command.folder)
    write_stripes(command.folder / "scans", 20)
    write_stripes(command.folder / "incoming", 2, seed=1)
    return command, summary


def test_demo_shows_a_real_difference(demo):
    command, summary = demo
    swapped = summary["faults"]["2 swapped"]
    assert swapped["screened"] > swapped["unscreened"] + 0.05
    for fault in summary["faults"].values():
        assert {view for view, share in fault["flagged"].items() if share > 0.5} == {
            *fault["broken"]
        }
    assert summary["quarantined"] == {"profile": list(range(0, 216, 6))}
    after = {name: found["after"] for name, found in summary["stream"].items()}
    assert after["demur"]["risk"] < 0.02 < after["logistic regression"]["risk"]
    assert after["demur"]["accepted"] > 0.9 * after["demur"]["rows"]
    assert summary["reference"]["dmr"]["accepted"] > summary["reference"]["main"]["accepted"]
    assert (command.folder / "report.html").stat().st_size < 500_000


def test_demo_leaves_other_peoples_files_alone(tmp_path):
    (tmp_path / "train.csv").write_text("mine")
    assert "has other files in it" in Command(tmp_path).refused("demo -o .")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(demo, page, monkeypatch):
    command, names = demo[0], {}
    monkeypatch.chdir(command.folder)
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                assert Path(command.ok(line.removeprefix("demur ")).get("output", ".")).exists()


def flags(command):
    own = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"}
    return own.union(*map(flags, getattr(command, "commands", {}).values()))


def test_reference_lists_every_public_name_and_flag():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    names = [name for m in (demur, demur.metrics, demur.faults, demur.torch) for name in m.__all__]
    names += flags(typer.main.get_command(app)) - {"--version"}
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", text)] == []
