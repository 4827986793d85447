"""The audit's verdict is true, whatever the order, the groups and the rates of labels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import binom

from demur import ModelReference, Monitor, save
from demur._stream import auditor
from demur._stream.audit import LOG_WEIGHTS, ODDS_RATIOS, unspent_weight

pytestmark = pytest.mark.filterwarnings("ignore")


def binary(second):
    return [np.c_[1 - second, second]]


def calibrated(n_rows, rng):
    doubt = 0.5 * rng.beta(0.3, 3.5, size=n_rows)
    second = np.where(rng.random(n_rows) < 0.5, 1 - doubt, doubt)
    return second, 1 * (rng.random(n_rows) < second)


def gate(rng, **asked):
    second, y = calibrated(4000, rng)
    return ModelReference().certify(binary(second), y, **({"max_error": 0.05} | asked))


def slow_alarm(position, wrong, bound, delta):
    """Sum every rival's likelihood ratio over every start, after every row."""
    rivals = expit(logit(bound) + np.log(ODDS_RATIOS))
    ratios = np.where(wrong[:, None], rivals / bound, (1 - rivals) / (1 - bound))
    left = unspent_weight(np.r_[0, position], 2000)
    return any(
        left[end]
        + sum(
            (left[s] - left[s + 1]) * ratios[s:end].prod(axis=0) @ np.exp(LOG_WEIGHTS)
            for s in range(end)
        )
        >= 1 / delta
        for end in range(1, len(wrong) + 1)
    )


def test_blocks_give_the_verdict_of_the_slow_sum(rng, monkeypatch):
    monkeypatch.setattr(auditor, "BLOCK", 16)
    model, verdicts = gate(rng, confidence_level=0.7), []
    for _ in range(25):
        monitor = Monitor(model, audit=0.6, random_state=len(verdicts))
        result = monitor.assess(binary(np.full(100, 0.999)))
        wrong, told = rng.random(100) < 0.11, rng.permutation(100)[:90]
        for rows in np.array_split(told, 3):
            monitor.update(result.id[rows], 1 - wrong[rows])
        known = wrong & np.isin(np.arange(100), told)
        verdicts.append(slow_alarm(result.id[result.audited], known[result.audited], 0.05, 0.3))
        assert monitor.status()["audit"]["broken"] == verdicts[-1]
    assert 5 < sum(verdicts) < 20


@pytest.mark.parametrize("per_group", [1, 10])
def test_a_bound_that_just_holds_is_rarely_refuted_though_errors_are_told_first(rng, per_group):
    model, refuted = gate(rng, confidence_level=0.8), 0
    for run in range(20):
        monitor, groups = Monitor(model, audit=0.5, random_state=run), np.arange(1500) // per_group
        result = monitor.assess(
            binary(np.full(1500, 0.999)), groups=groups if per_group > 1 else None
        )
        wrong = (rng.random(1500) < 0.05)[groups]
        told = (monitor.update(result.id[rows], 1 - wrong[rows]) for rows in (wrong, ~wrong))
        refuted += any(counts["audit"]["broken"] for counts in told)
    assert refuted <= binom.ppf(0.99, 20, 0.2)


def test_a_certificate_on_groups_is_tested_only_with_them(rng):
    monitor = Monitor(gate(rng, groups=np.arange(4000)), audit=1)
    result = monitor.assess(binary(np.full(60, 0.999)))
    audit = monitor.update(result.id, np.zeros(60))["audit"]
    assert (audit["broken"], "--group" in audit["basis"]) == (False, True)
    result = monitor.assess(binary(np.full(60, 0.999)), groups=np.arange(60) // 3)
    (promise,) = monitor.update(result.id, np.zeros(60))["audit"]["promises"]
    assert (promise["broken"], promise["labels"]) == (True, 20)


@pytest.mark.parametrize(("missed", "broken"), [(0.15, True), (0.03, False)])
def test_labels_for_every_referred_row_neither_hide_misses_nor_make_them_up(rng, missed, broken):
    def draw(n_rows, missed):
        y, kind = rng.random(n_rows) < 0.3, rng.choice(3, n_rows, p=[missed, 0.5, 0.5 - missed])
        return binary(np.where(y, np.array([0.01, 0.45, 0.99])[kind], 0.01)), 1 * y

    model = ModelReference().certify(
        *draw(2000, 0.01), max_error=None, max_miss={1: 0.05}, min_confidence=0.9
    )
    (outputs, y), monitor = draw(10_000, missed), Monitor(model, audit=0.1)
    result = monitor.assess(outputs)
    audit = monitor.update(result.id[result.audited], y[result.audited])["audit"]
    assert audit["broken"] <= broken
    assert audit["broken"] or "Not tested" in audit["lines"][0]
    (promise,) = monitor.update(result.id[~result.accepted], y[~result.accepted])["audit"][
        "promises"
    ]
    assert promise["broken"] == broken
    assert promise["interval"][0] < missed < promise["interval"][1]


def test_a_files_order_moves_no_verdict_and_another_gates_file_is_refused(demur, rng):
    save(gate(rng), demur.folder / "m")
    save(gate(rng, max_error=0.02), demur.folder / "strict")
    second, y = calibrated(4000, rng)
    table = pd.DataFrame(binary(second)[0]).rename_axis("id").assign(who=np.arange(4000) // 2)
    table.to_csv(demur.folder / "d.csv")
    pd.Series(y, name="y").rename_axis("id").to_csv(demur.folder / "y.csv")
    demur.ok("predict m d.csv --id id --group who --audit 0.5 -o out.csv")
    decisions = pd.read_csv(demur.folder / "out.csv")
    decisions.sort_values("confidence").to_csv(demur.folder / "sorted.csv", index=False)
    for flag, most in (("", 4000), ("--group who", 2000)):
        first, other = (
            demur.ok(f"audit m {n}.csv --labels y.csv {flag}") for n in ("out", "sorted")
        )
        assert first == other
        assert (first["broken"], 0.8 * most < first["promises"][0]["labels"] <= most) == (
            False,
            True,
        )
    assert "another gate" in demur.refused("audit strict out.csv --labels y.csv")
    decisions.drop(columns="certificate").to_csv(demur.folder / "old.csv", index=False)
    assert "on trust" in demur.ok("audit m old.csv --labels y.csv")["notes"][0]
    pd.Series(np.where(rng.random(4000) < 0.1, 7, y), name="y").rename_axis("id").to_csv(
        demur.folder / "y.csv"
    )
    assert demur.run("audit m out.csv --labels y.csv").exit_code == 3
    assert demur.ok("report m d.csv --id id --ignore who --labels y.csv -o r.html")["audit"][
        "broken"
    ]


def sure(n_rows, rng):
    return binary(1 - 0.001 * rng.random(n_rows))


@pytest.mark.parametrize("audit", [0.2, 1])
def test_groups_count_alike_whatever_their_size(rng, audit):
    """A random row of a new patient is wrong in 2.9% of cases, and a random row in 16%."""
    model, refuted = gate(rng, groups=np.arange(4000)), 0
    for run in range(10):
        frequent = rng.random(1000) < 0.1
        who = rng.permutation(np.repeat(np.arange(1000), np.where(frequent, 30, 1)))
        right = rng.random(len(who)) > np.where(frequent, 0.2, 0.01)[who]
        monitor = Monitor(model, audit=audit, random_state=run)
        parts = [
            monitor.assess(sure(len(part), rng), groups=part) for part in np.array_split(who, 3)
        ]
        ids, marked = (np.concatenate([getattr(p, n) for p in parts]) for n in ("id", "audited"))
        verdict = monitor.update(ids[marked], 1 * right[marked])["audit"]
        assert verdict["promises"][0]["labels"] == pytest.approx(1000 * audit, rel=0.25)
        refuted += verdict["broken"]
    assert refuted <= 1


def test_groups_in_a_file_count_alike_whatever_their_size(demur, rng):
    save(gate(rng, groups=np.arange(4000)), demur.folder / "m")
    frequent = rng.random(1500) < 0.1
    who = rng.permutation(np.repeat(np.arange(1500), np.where(frequent, 30, 1)))
    right = rng.random(len(who)) > np.where(frequent, 0.2, 0.01)[who]
    table = pd.DataFrame(sure(len(who), rng)[0]).rename_axis("id").assign(who=who)
    table.to_csv(demur.folder / "d.csv")
    demur.ok("predict m d.csv --id id --group who --audit 0.2 -o out.csv")
    marked = pd.read_csv(demur.folder / "out.csv")["audit"]
    pd.Series(1 * right, name="y").rename_axis("id")[marked].to_csv(demur.folder / "y.csv")
    (promise,) = demur.ok("audit m out.csv --labels y.csv --group who")["promises"]
    assert (promise["broken"], 250 < promise["labels"] < 350) == (False, True)


@pytest.mark.parametrize("known_from", ["the certificate", "the stream"])
def test_bursts_refute_no_sound_bound_and_a_broken_one_is_still_caught(rng, known_from):
    def spells(n_rows, risk, shown):
        wrong = (rng.random(n_rows // 25) < risk).repeat(25)
        level = shown * rng.normal(size=n_rows // 25).repeat(25) + 0.5 * rng.normal(size=n_rows)
        said = rng.integers(2, size=n_rows)
        return binary(expit((2 * said - 1) * (9 + level))), said ^ wrong

    if known_from == "the stream":
        model, shown = gate(rng), 1
    else:
        model, shown = ModelReference(), 0
        model.certify(*spells(40_000, 0.01, 0), max_error=0.05, time=np.arange(40_000))

    def is_refuted(risk, run):
        (outputs, y), monitor = (
            spells(3000, risk, shown),
            Monitor(model, audit=0.5, random_state=run),
        )
        result = monitor.assess(outputs)
        return monitor.update(result.id[result.audited], y[result.audited])["audit"]["broken"]

    assert sum(is_refuted(0.04, run) for run in range(20)) <= 2
    assert all(is_refuted(0.4, run) for run in range(5))


def test_the_rows_that_a_log_gives_the_audit_do_not_depend_on_its_batches(rng):
    model, second = (
        gate(rng),
        expit(9 + rng.normal(size=120).repeat(25) + 0.3 * rng.normal(size=3000)),
    )
    y, verdicts = 1 * (rng.random(3000) > 0.05), []
    for n_batches in (1, 70):
        monitor = Monitor(model, audit=0.5)
        for part in np.array_split(second, n_batches):
            monitor.assess(binary(part))
        verdicts.append(monitor.update(1 + np.arange(3000), y)["audit"])
    assert verdicts[0] == verdicts[1]
    assert 20 < verdicts[0]["promises"][0]["labels"] < 150
