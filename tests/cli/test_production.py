"""The gate's flags, streams, and the audit, on the command line."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.command import NAMES, readings
from tests.samples import Sensors, assert_same_decisions, model_probabilities

SOURCE = Sensors(widths=(3, 4, 2))
HEADER, *ROWS = readings(*SOURCE.draw(1500))


def mislabelled(rows, start):
    shifted = dict(zip(NAMES, np.roll(NAMES, 1), strict=True))
    return [
        [r[0], shifted[r[1]] if i >= start and i % 3 == 0 else r[1], *r[2:]]
        for i, r in enumerate(rows)
    ]


def test_gate_flags_reach_the_certificate_and_the_decisions(demur):
    demur.write("d.csv", [HEADER, *ROWS])
    line = "fit d.csv --label state --id id -o m"
    flags = "--max-error 0.1 --max-miss 0.2 --max-miss =worn=0.1 --min-confidence 0.6 --tolerate 1"
    certificate = demur.ok(f"{line} {flags}")["certificate"]
    assert certificate["max_miss"] == {"10": 0.2, "=worn": 0.1, "NA": 0.2}
    assert (certificate["min_confidence"], certificate["tolerate"]) == (0.6, 1)
    demur.ok("predict m d.csv --probabilities -o out.parquet")
    out = pd.read_parquet(demur.folder / "out.parquet")
    np.testing.assert_allclose(out.filter(like="probability_").max(axis=1), out["confidence"])
    assert all(
        label in listed.split(";") for label, listed in out[["label", "shortlist"]].to_numpy()
    )
    assert ((out["why_referred"] == "") == out["accepted"]).all()
    assert "--max-miss: max_miss names 'cat'" in demur.refused(f"{line}2 --max-miss cat=0.1")
    assert "no bound to certify" in demur.refused("certify m d.csv -o c")
    assert "training rows" in demur.ok("report m d.csv -o r.html")["notes"][0]


def stuck(rows):
    return [[*r[:6], "450" if i >= 100 else r[6], *r[7:]] for i, r in enumerate(rows)]


def test_stream_names_the_fault_and_its_state_carries_on(demur, plant):
    rows = stuck(ROWS[:400])
    for name, part in (("all", rows), ("first", rows[:130]), ("second", rows[130:])):
        demur.write(f"{name}.csv", [HEADER, *part])
    said = demur.run("predict -o whole.csv --stream", plant[0], "all.csv").stdout
    assert "audio_1 (view audio): stuck at 450, from about row 101 on" in said
    for name in ("first", "second"):
        summary = demur.ok(f"predict -o {name}-out.csv --state s", plant[0], f"{name}.csv")
    assert summary["quarantined"] == {"audio": ["audio_1"]}
    whole, *parts = (
        pd.read_csv(demur.folder / f"{n}.csv") for n in ("whole", "first-out", "second-out")
    )
    assert_same_decisions(pd.concat(parts).drop(columns="audit"), whole)
    demur.ok("report -o r.html --stream", plant[0], "all.csv")
    assert "stuck at 450" in (demur.folder / "r.html").read_text()
    assert "rows before it" in demur.refused(
        "predict -o x.csv --stream --scheduler x", plant[0], "all.csv"
    )


def test_a_state_that_is_damaged_foreign_or_interrupted_stays(demur, plant, monkeypatch):
    demur.write("d.csv", [HEADER, *ROWS[:300]])
    demur.ok("predict -o out.csv --state s", plant[0], "d.csv")
    demur.ok("fit d.csv --label state --id id -o other")
    before = (state := demur.folder / "s").read_bytes()
    assert "belongs to another model" in demur.refused("predict other d.csv -o x.csv --state s")
    demur.write("e.csv", [HEADER, *ROWS[300:600]])

    def interrupted(stream):
        raise KeyboardInterrupt

    monkeypatch.setattr("demur._stream.stream.Stream.status", interrupted)
    assert demur.run("predict -o out.csv --state s", plant[0], "e.csv").exit_code == 130
    assert state.read_bytes() == before
    state.write_bytes(before[:-9])
    assert "is damaged" in demur.refused("predict -o x.csv --state s", plant[0], "d.csv")
    assert state.read_bytes() == before[:-9]


def test_audit_uses_the_marks_and_exits_with_3_when_refuted(demur, plant):
    shutil.copy(plant[0], demur.folder / "m")
    demur.write("d.csv", [HEADER, *ROWS])
    demur.write("turned.csv", [HEADER, *ROWS[::-1]])
    demur.ok("predict m d.csv -o out.csv --audit 0.4")
    demur.ok("predict m turned.csv -o again.csv --audit 0.4")
    out = demur.read("out.csv")
    marked = np.array([row["audit"] == "True" for row in out])
    assert demur.column("again.csv", "audit")[::-1] == demur.column("out.csv", "audit")
    assert marked.mean() == pytest.approx(0.4, abs=0.05)
    assert all(row["accepted"] == "True" for row, mark in zip(out, marked, strict=True) if mark)
    wrong = np.array([row["label"].lstrip("'") != r[1] for row, r in zip(out, ROWS, strict=True)])

    def audit(rows, chosen, decisions="out.csv"):
        demur.write(
            "y.csv",
            [["id", "truth"], *[r[:2] for r, c in zip(rows, chosen, strict=True) if c][::-1]],
        )
        return demur.run(f"audit m {decisions} --labels y.csv")

    sound = audit(ROWS, marked | wrong)  # the complaints are passed over
    assert (sound.exit_code, "not refuted" in sound.stdout) == (0, True)
    broken = audit(mislabelled(ROWS, 900), marked)
    assert broken.exit_code == 3
    assert int(broken.stdout.split("from about row ")[1][:4].strip(":")) == pytest.approx(
        900, abs=90
    )
    demur.ok("predict m d.csv -o unmarked.csv")
    assert "Labels for complaints alone" in audit(ROWS, marked, "unmarked.csv").stdout
    demur.write("y.csv", [["id", "truth"], ["stranger", "10"]])
    assert "none of the decisions' ids" in demur.refused("audit m out.csv --labels y.csv")


def test_audit_tests_misses_only_with_labels_for_referred_rows(demur):
    outputs, y = model_probabilities(2400)
    for name, rows in (("held", slice(1200)), ("new", slice(1200, None))):
        np.savez(demur.folder / name, probs=outputs[:, rows], labels=y[rows])
    demur.ok("reference held.npz --max-miss 1=0.05 -o m")
    demur.ok("predict m new.npz -o out.csv")
    demur.write("y.csv", [["label"], *np.where(np.arange(1200) % 9, y[1200:], 1)[:, None]])
    found = demur.run("audit m out.csv --labels y.csv")
    assert (found.exit_code, "of class 1 are accepted under" in found.stdout) == (3, True)
    accepted = np.array(demur.column("out.csv", "accepted")) == "True"
    demur.write(
        "y.csv", [["label"], *[[k if a else "NA"] for k, a in zip(y[1200:], accepted, strict=True)]]
    )
    assert "Not tested" in demur.run("audit m out.csv --labels y.csv").stdout


def test_report_prints_a_refuted_bound(demur, plant):
    demur.write("d.csv", [HEADER, *mislabelled(ROWS[:600], 0)])
    summary = demur.ok("report -o r.html", plant[0], "d.csv")
    assert summary["audit"]["broken"]
    assert summary["errors"] == summary["audit"]["promises"][0]["errors"] > 150


def test_cascade_in_two_runs(demur):
    for stage, (outputs, y) in (
        ("held", model_probabilities(2000)),
        ("new", model_probabilities(500, seed=1)),
    ):
        frames = [pd.DataFrame(x, columns=list("wxyz")).rename_axis("id") for x in outputs]
        for name, frame in zip(("main", "b", "c"), frames, strict=True):
            frame.to_csv(demur.folder / f"{stage}_{name}.csv")
        demur.write(f"{stage}_y.csv", [["id", "truth"], *enumerate(np.array(list("wxyz"))[y])])
    line = "reference held_main.csv held_b.csv held_c.csv --labels held_y.csv --id id"
    demur.ok(f"{line} --consult 0.2 --max-error 0.05 -o m")
    demur.ok("predict m new_main.csv new_b.csv new_c.csv -o all.csv")
    assert (
        70
        < demur.ok("predict m new_main.csv --needs-references -o ids.csv")["needs_references"]
        < 130
    )
    for name, frame in zip("bc", frames[1:], strict=True):
        frame.loc[np.int64(demur.column("ids.csv", "id"))].to_csv(demur.folder / f"new_{name}.csv")
    demur.ok("predict m new_b.csv new_main.csv new_c.csv -o out.csv")
    assert sorted(demur.read("out.csv"), key=lambda row: int(row["id"])) == demur.read("all.csv")
    demur.ok("report m new_main.csv new_b.csv new_c.csv --labels new_y.csv -o r.html")
    assert "Share consulted" in (demur.folder / "r.html").read_text()


def test_table_of_answers(demur):
    outputs, y = model_probabilities(900)
    letters, table = np.array(list("ABCD"), dtype=object), {"id": range(900), "topic": "law"}
    for name, output in zip(("big", "small-1.5"), outputs[::-1], strict=False):
        table |= {
            f"{name}_answer": letters[output.argmax(axis=1)],
            f"{name}_logprob": np.log(output.max(axis=1)),
        }
    table["big_answer"][0] = "I cannot say"
    pd.DataFrame(table | {"truth": letters[y]}).to_csv(demur.folder / "d.csv", index=False)
    summary = demur.ok(
        "reference d.csv --classes A,B,C,D --id id --method auto --max-error 0.05 -o m"
    )
    assert list(summary["models"]) == ["big", "small-1.5"]
    assert demur.ok("predict m d.csv -o out.csv")["share_accepted"] > 0.8
    assert demur.column("out.csv", "why_referred")[0] == "no data"
    assert demur.column("out.csv", "label") == table["big_answer"].tolist()
