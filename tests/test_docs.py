"""The demo and the manual's examples run, and the reference is complete."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import demur.torch
from demur._cli.app import _FAMILIES, app
from demur._cli.demo import _NEXT_STEPS
from tests.command import Command, Server
from tests.samples import Sensors, vibrations
from tests.stored_models import write_stripes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def write_cohort(folder):
    """Made-up files, under cBioPortal's names and in its layout."""
    assays, codes = Sensors(widths=(4, 3), separation=3).draw(120)
    ids = [f"S-{row}" for row in range(len(codes))]
    for name, x in zip(("expression_median", "rppa"), assays, strict=True):
        table = pd.DataFrame(x, ids).add_prefix(name[0].upper()).T.rename_axis("Hugo_Symbol")
        table.to_csv(folder / f"data_{name}.txt", sep="\t")
    clinic = pd.DataFrame({"SAMPLE_ID": ids, "SUBTYPE": np.array(["Basal", "Her2", "LumA"])[codes]})
    text = "#Sample Identifier\tSubtype\n" + clinic.to_csv(sep="\t", index=False)
    (folder / "data_clinical_samples.txt").write_text(text)


def made_up_log(n_runs, rng):
    def of_unit(unit):
        y = rng.integers(2, size=n_runs)
        samples = np.hstack(vibrations(y, 128, rng)).T.round(3)
        at = pd.date_range("2026-03-01", periods=len(samples), freq="10ms")
        log = pd.DataFrame(samples, columns=["acc_x", "acc_y", "acc_z"])
        return log.assign(at=at, unit=unit, state=np.array(["sound", "worn"])[y].repeat(128))

    return pd.concat(map(of_unit, ["pump-1", "pump-2"])).sort_values("at")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("demo"))
    summary = command.ok("demo -o", command.folder)
    write_stripes(command.folder / "scans", 20)
    write_stripes(command.folder / "incoming", 2, seed=1)
    write_cohort(command.folder)
    rng = np.random.default_rng(0)
    made_up_log(50, rng).to_csv(command.folder / "log.csv", index=False)
    made_up_log(4, rng).drop(columns="state").to_csv(command.folder / "today.csv", index=False)
    return command, summary


@pytest.fixture(scope="module")
def run_once(demo):
    """Several pages start with the same command."""
    return cache(demo[0].ok)


def test_demo_shows_a_real_difference(demo):
    command, summary = demo
    swapped = summary["faults"]["2 swapped"]
    assert swapped["screened"] > swapped["unscreened"] + 0.05
    for fault in summary["faults"].values():
        assert {view for view, share in fault["flagged"].items() if share > 0.5} == {
            *fault["broken"]
        }
    assert summary["quarantined"] == {"profile": list(range(0, 216, 6))}
    assert (
        "zernike[" not in (command.folder / "report.html").read_text("utf-8").split("filled in")[0]
    )
    after = {name: found["after"] for name, found in summary["stream"].items()}
    assert after["demur"]["risk"] < 0.02 < after["logistic regression"]["risk"]
    assert after["demur"]["accepted"] > 0.9 * after["demur"]["rows"]
    assert summary["reference"]["dmr"]["accepted"] > summary["reference"]["main"]["accepted"]
    frozen, adaptive, refitted = summary["replay"].values()
    assert frozen["risk"] > 0.1 > 0.05 > max(adaptive["risk"], refitted["risk"])
    assert refitted["accepted"] > 1.2 * adaptive["accepted"]
    assert (command.folder / "report.html").stat().st_size < 500_000


def test_demo_leaves_other_peoples_files_alone(tmp_path):
    (tmp_path / "train.csv").write_text("mine")
    assert "has other files in it" in Command(tmp_path).refused("demo -o .")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(demo, run_once, page, monkeypatch):
    command, names = demo[0], {}
    monkeypatch.chdir(command.folder)
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                assert Path(run_once(line.removeprefix("demur ")).get("output", ".")).exists()
    if page.name == "logs.md":  # it ends with a server, which would block
        server = Server("pump.demur", "pumps.state")
        try:
            (decision,) = server.ok("/assess", Path("window.json").read_bytes())["decisions"]
        finally:
            server.kill()
        assert decision["label"] == command.read("decisions.csv")[0]["label"]
        assert (decision["device"], decision["accepted"]) == ("pump-1", True)
        assert decision["certificate"].endswith("adaptive")


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, (page.name, target, anchor)


def test_table_of_rows_needed_is_the_products():
    text = (ROOT / "docs" / "guarantees.md").read_text("utf-8")
    for bound in (0.1, 0.05, 0.02, 0.01):
        rows = [demur.rows_needed(bound, expected_error=bound * part) for part in (0, 0.25, 0.5)]
        assert "| {:.0%} | {:,} | {:,} | {:,} |".format(bound, *rows) in text


def test_reference_lists_the_keys_of_status(demo, run_once):
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    run_once("fit train.csv --label digit --id id --max-error 0.02 -o model.demur")
    run_once("predict model.demur new.csv --state keys.state --adapt -o keys.csv")
    run_once("predict model.demur new.csv --state audit.state --audit 0.2 -o keys.csv")
    adapting, review, audited = (run_once(f"status {s}.state") for s in ("keys", "review", "audit"))
    audit = audited["audit"]
    parts = adapting, adapting["adaptive"], adapting["overview"], review["review"], audit
    keys = {key for part in (*parts, audit["promises"][0]) for key in part}
    assert [key for key in keys if f"`{key}`" not in text] == []


def flags(command):
    own = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"}
    return own.union(*map(flags, getattr(command, "commands", {}).values()))


def test_reference_lists_every_public_name_and_flag():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    names = [name for m in (demur, demur.metrics, demur.faults, demur.torch) for name in m.__all__]
    names += flags(typer.main.get_command(app)) - {"--version"}
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", text)] == []


def test_the_demos_next_steps_run(demo, run_once):
    lines = re.findall(r"^ +demur (.*)", _NEXT_STEPS, re.MULTILINE)
    assert len(lines) == 5
    assert lines[0] == "inbox review.state"  # which would block
    assert run_once("status review.state")["waiting"] > 0
    for line in lines[1:]:
        assert (demo[0].folder / run_once(line)["output"]).exists()


def test_help_lists_every_command_under_its_tool():
    declared = {i.callback.__name__ for f in _FAMILIES for i in f.commands.registered_commands}
    listed = typer.main.get_command(app).commands
    assert set(listed) == declared | {"images"}
    assert listed["reference"].rich_help_panel.startswith("A certificate")


@pytest.mark.parametrize("files", ["log.csv", "log.csv labels.csv"])
def test_certify_sends_a_log_to_reference(tmp_path, files):
    (tmp_path / "log.csv").write_text("label,confidence,truth\na,0.9,a\n")
    message = Command(tmp_path).refused(f"certify {files} --max-error 0.05 -o gate.demur")
    assert "`demur reference`" in " ".join(message.replace("│", " ").split())


def test_the_tests_that_the_papers_page_names_exist():
    text = (ROOT / "docs" / "papers.md").read_text("utf-8")
    for section in text.split("its test, in `")[1:]:
        folder = ROOT / section.split("`")[0]
        for file, name in re.findall(r"`(\w+\.py)::(\w+)`", section):
            assert f"def {name}(" in (folder / file).read_text("utf-8"), name
