"""A user's first commands. `make test-wheel` runs them from the wheel, on old and new libraries."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

from tests.command import Server
from tests.review.test_command import work
from tests.review.test_review import lot
from tests.samples import tickets


def test_a_review_runs_to_its_finished_file(demur):
    said, score, truth = lot(600)
    log = pd.DataFrame({"label": said, "confidence": score}).rename_axis("id")
    log.reset_index().to_json(demur.folder / "log.jsonl", orient="records", lines=True)
    demur.ok("review log.jsonl --id id --min-accuracy 0.95 --seed 1 --state s")
    assert work(demur, pd.Series(truth))["met"]
    demur.ok("export s -o finished.parquet")
    assert (pd.read_parquet(demur.folder / "finished.parquet").final_label == truth).mean() >= 0.95


def test_a_model_of_text_is_fitted_and_decides_a_file_and_a_request(demur, rng):
    table, y = tickets(700, rng)
    table = table[["message", "age"]].rename_axis("id").reset_index()
    table.assign(topic=y)[:600].to_excel(demur.folder / "train.xlsx", index=False)
    table[600:].to_parquet(demur.folder / "new.parquet", index=False)
    # Through the installed script, to see all that a user's terminal would show.
    script = Path(sys.executable).with_name("demur")
    line = "fit train.xlsx --label topic --id id --max-error 0.2 -o model.demur"
    fit = subprocess.run([script, *line.split()], cwd=demur.folder, capture_output=True, text=True)
    assert fit.returncode == 0, fit.stderr
    assert "deprecat" not in (fit.stdout + fit.stderr).lower()

    demur.ok("predict model.demur new.parquet -o out.csv")
    decided = pd.read_csv(demur.folder / "out.csv")
    assert (decided.accepted & (decided.label == y[600:])).mean() > 0.5

    server = Server(demur.folder / "model.demur", demur.folder / "s", flags=["--audit", "1"])
    try:
        answers = server.ok("/assess", {"rows": table[600:605].to_dict("records")})["decisions"]
        assert [answer["label"] for answer in answers] == decided.label[:5].tolist()
        assert len(server.ok("/inbox/next", {"reviewer": "ann"})["rows"]) == 2
        assert server.ok("/labels", {"labels": [{"id": 600, "label": y[600]}]})["recorded"] == 1
    finally:
        server.kill()
