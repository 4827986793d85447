"""A refuted bound stops the line, until a team resumes it."""

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, Monitor, save
from tests.samples import model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore")
OUTPUTS, Y = model_probabilities(3000, n_models=1)


def gate(rows=slice(1000, 2000)):
    return ModelReference().certify({"main": OUTPUTS[0, rows]}, Y[rows], max_error=0.1)


def refuted(**options):
    monitor = Monitor(gate(), audit=1, **options)
    result = monitor.assess(OUTPUTS[:, :50])
    assert monitor.update(result.id, (result.label + 1) % 4)["audit"]["broken"]
    return monitor


def accepts(monitor):
    return monitor.assess(OUTPUTS[:, 50:150]).accepted.any()


def test_rows_are_referred_and_the_summary_says_so_first(tmp_path):
    refuted(state=tmp_path / "s").close()
    monitor = Monitor(gate(), state=tmp_path / "s")
    assert set(monitor.assess(OUTPUTS[:, 50:99]).why_referred) - {"unsure"} == {"refuted"}
    first, *others = monitor.status()["summary"]
    assert first.startswith("The bound is refuted, so every row is referred. To resume")
    assert "confidence" not in " ".join(others)


def test_a_team_resumes_by_a_new_certificate_by_adapting_or_by_correcting(tmp_path):
    assert accepts(refuted().swap(gate(slice(2000, None))))
    refuted(state=tmp_path / "s").close()
    assert accepts(Monitor(gate(), adapt=True, state=tmp_path / "s"))
    monitor = refuted()
    assert not accepts(monitor)
    assert not accepts(monitor.swap(gate(slice(2000, None))).swap(gate()))
    monitor.update(1 + np.arange(50), Y[:50])
    assert accepts(monitor)


def test_the_state_keeps_the_choice_to_go_on(tmp_path):
    refuted(state=tmp_path / "s", refer_if_refuted=False).close()
    assert accepts(monitor := Monitor(gate(), state=tmp_path / "s"))
    assert "accepted under no bound" in monitor.status()["summary"][0]
    assert not accepts(Monitor(gate(), state=tmp_path / "s", refer_if_refuted=True))


def test_predict_does_not_repeat_the_promise(demur):
    refuted(state=demur.folder / "s").close()
    save(gate(), demur.folder / "m")
    table = pd.DataFrame(OUTPUTS[0, :100]).rename(lambda row: f"r{row}").rename_axis("id")
    table.to_csv(demur.folder / "main.csv")
    said = demur.run("predict m main.csv --id id --state s -o out.csv").stdout
    assert said.startswith("The bound is refuted, so every row is referred")
    assert "With 95% confidence" not in said
    assert set(demur.column("out.csv", "accepted")) == {"False"}
