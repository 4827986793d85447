"""Bounds by segment, for a set of classes and for a review budget, and what a reviewer is told."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, binom

from demur import ModelReference, Monitor, load, report, save
from demur._gate.guarantees.base import Conditions
from demur._gate.guarantees.review_budget import ReviewBudget
from demur._gate.scoring import Sample
from demur._reports.subgroup_errors import subgroup_errors
from tests.command import readings, served
from tests.samples import Sensors, model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:Cannot certify")


def sites(n_rows, seed, names=("north", "south"), chances=None):
    """In the south the model is as sure as elsewhere, and wrong more often."""
    rng = np.random.default_rng(seed)
    site, doubt = rng.choice(names, n_rows, p=chances), 0.5 * rng.beta(0.4, 4, n_rows)
    return (
        [np.c_[doubt, 1 - doubt]],
        1 * (rng.random(n_rows) > doubt * np.where(site == "south", 3, 0.5)),
        site,
    )


def gate(n_rows=4000, **drawn):
    outputs, y, site = sites(n_rows, 0, **drawn)
    return ModelReference().certify(
        outputs, y, max_error=0.05, segment=pd.Series(site, name="site")
    )


@pytest.mark.parametrize(
    "asked",
    [
        {"max_error": 0.05},
        {"max_error": 0.1, "by_class": True},
        {"max_error": 0.1, "max_miss": {(0, 1): 0.05}},
    ],
)
def test_a_segment_is_certified_as_if_it_were_alone(asked):
    (outputs, y), segment = model_probabilities(6000), np.arange(6000) % 3
    whole = ModelReference().certify(outputs, y, segment=segment, **asked)
    result = whole.assess(outputs, segment=segment.astype(float))
    for number, line in enumerate(whole.certificate_.segments):
        alone = ModelReference().certify(outputs[:, number::3], y[number::3], **asked)
        assert whole.certificate_.threshold[str(number)] == alone.certificate_.threshold
        assert (
            line["accepted"] == result.accepted[number::3].sum() == alone.certificate_.accepted > 0
        )
    assert "for each segment by itself" in str(whole.certificate_)


def test_odd_segments_get_a_reason_or_a_message(tmp_path):
    save(gate(), tmp_path / "m")
    model, sure = load(tmp_path / "m"), [np.tile([1e-5, 1 - 1e-5], (5, 1))]
    with pytest.warns(UserWarning, match="segment") as notes:
        result = model.assess(sure, segment=["north", " North", "east", None, ""])
    assert result.why_referred.tolist() == ["", "", "unseen segment", *["empty segment"] * 2]
    assert [str(note.message)[:34] for note in notes] == [
        "The segment ' North' is taken as '",
        "The segment 'east' was not among t",
    ]
    for call in (model.assess, Monitor(model).assess):
        with pytest.raises(ValueError, match="column 'site', so it needs each row's"):
            call(sure)
    outputs, y, _ = sites(100, 0)
    with pytest.raises(ValueError, match="100 values in 100 rows"):
        ModelReference().certify(outputs, y, segment=np.arange(100))
    with pytest.raises(ValueError, match="without segments"):
        ModelReference().assess(outputs, segment=y)


def test_small_segments_are_pooled_by_count_alone():
    names, chances = ["north", *(f"clinic {n}" for n in range(30))], [0.7, *[0.01] * 30]
    outputs, y, site = sites(2000, 0, names, chances)
    sound, broken = (
        ModelReference().certify(outputs, own, max_error=0.05, segment=site).certificate_
        for own in (y, np.where(site == "clinic 0", 0, y))
    )
    for certificate in (sound, broken):
        assert [own["pooled"] for own in certificate.segments] == [True] * 30 + [False]
    assert {own["rows"] + own["more_rows"] for own in sound.segments[:30]} == {59}
    assert (
        sound.segments[-1]["more_rows"],
        sound.accepted > 1900,
        len(str(sound).splitlines()) < 30,
    ) == (0, True, True)
    assert broken.segments[-1] == sound.segments[-1]


def test_a_pool_of_segments_that_never_come_again_vouches_for_no_other(rng):
    """One clinic is always wrong, and is nearly all of the pool that later rows will have."""
    false = 0
    for _ in range(40):
        kind = rng.choice(3, 1000, p=[0.7, 0.297, 0.003])
        site = np.choose(kind, [0, 2 + np.arange(1000), 1])
        outputs = [np.tile([0.01, 0.99], (1000, 1)) + rng.random((1000, 1)) * [1e-3, -1e-3]]
        model = ModelReference().certify(outputs, 1 * (kind != 2), max_error=0.05, segment=site)
        false += any(
            own["segment"] == "1" and own["accepted"] for own in model.certificate_.segments
        )
    assert false == 0


def test_the_audit_goes_by_segment_and_the_adaptive_gate_says_that_it_does_not():
    (outputs, y, site), monitor = sites(3000, 1), Monitor(model := gate(), audit=1)
    result = monitor.assess(outputs, segment=site)
    promises = monitor.update(result.id, np.where((site == "north") & (result.id % 9 == 0), 0, y))[
        "audit"
    ]["promises"]
    assert {own["promise"].split()[-1]: own["broken"] for own in promises} == {
        "north": True,
        "south": False,
    }
    adaptive = Monitor(model, adapt=True)
    assert adaptive.assess([outputs[0][:1]], [7], segment=[None]).why_referred[0] == "empty segment"
    with pytest.raises(ValueError, match="other readings"):
        adaptive.assess([outputs[0][:1]], [7], segment=["north"])
    assert "not for each segment" in " ".join(adaptive.status()["summary"])


def test_files_and_the_service_remember_the_column(demur):
    for name, seed in (("held", 0), ("new", 1)):
        (output,), y, site = sites(3000, seed)
        pd.DataFrame({"id": range(3000), "p": output[:, 1], "site": site, "y": y}).to_csv(
            demur.folder / f"{name}.csv", index=False
        )
    line = "reference held.csv --label y --id id --max-error 0.06"
    demur.ok(f"{line} --ignore site -o plain")
    (lead,) = demur.ok("report plain new.csv -o r.html")["uneven"]
    assert (lead["column"], lead["value"]) == ("site", "south")
    assert "site = south" in (demur.folder / "r.html").read_text()
    assert len(demur.ok(f"{line} --segment site -o m")["certificate"]["segments"]) == 2
    demur.ok("predict m new.csv -o out.csv")
    assert demur.column("out.csv", "segment") == site.tolist()
    for audit in (
        demur.ok("audit m out.csv --labels new.csv"),
        demur.ok("report m new.csv -o r.html")["audit"],
    ):
        assert [own["broken"] for own in audit["promises"]] == [False, False]
    rows = [{"id": row, "main": output[row, 1], "site": site[row]} for row in range(200)]
    with served(load(demur.folder / "m"), demur.folder / "s") as service:
        answers = service.assess({"rows": rows})["decisions"]
        with pytest.raises(ValueError, match="needs its segment, in 'site'"):
            service.assess({"rows": [{"id": "x", "main": 0.5}]})
    assert [str(own["accepted"]) for own in answers] == demur.column("out.csv", "accepted")[:200]
    demur.write("bare.csv", [["id", "p"], [1, 0.5]])
    assert "no segment column 'site'" in demur.refused("predict m bare.csv -o x.csv")


def test_a_segment_may_be_a_feature_too(demur):
    header, *rows = readings(*Sensors(widths=(2, 2, 2)).draw(700))
    table = (
        pd.DataFrame(rows, columns=header)
        .astype(dict.fromkeys(header[2:], float))
        .assign(line=["a", "b"] * 350)
    )
    table[:500].to_parquet(demur.folder / "d.parquet")
    table[500:].to_parquet(demur.folder / "new.parquet")
    flags = "d.parquet --label state --id id --head kernel --na-is-class --segment line"
    summary = demur.ok(f"fit {flags} --max-miss 10,NA=0.2 -o m")
    assert ("line" in summary["views"], summary["certificate"]["max_miss"]) == (
        True,
        {"('10', 'NA')": 0.2},
    )
    assert demur.ok("predict m new.parquet --state s -o out.csv")["accepted"] > 150
    assert len(demur.ok("report m new.parquet -o r.html")["audit"]["promises"]) == 2
    assert (
        demur.ok("replay m new.parquet --max-error 0.1 -o r.html")["replay"]["adaptive"]["accepted"]
        > 100
    )
    assert [
        own["rows"] for own in demur.ok(f"evaluate {flags} --folds 2 -o e.html")["by_segment"]
    ] == [250, 250]


def test_a_search_of_many_values_seldom_finds_what_is_not_there(rng):
    columns, every = (
        {str(n): rng.integers(30, size=3000) for n in range(10)},
        np.ones(3000, dtype=bool),
    )
    leads = [
        subgroup_errors(columns, every, rng.random(3000) < 0.05, 0.05, None).leads
        for _ in range(60)
    ]
    assert sum(map(bool, leads)) <= binom.ppf(0.99, 60, 0.05)


def test_a_set_of_classes_counts_as_one_class(rng):
    (outputs, y), inside = model_probabilities(5000, n_models=1), (0, 2)
    false = []
    for rows in (rng.permutation(5000)[:400] for _ in range(40)):
        model = ModelReference().certify(
            outputs[:, rows],
            y[rows],
            max_error=None,
            max_miss={inside: 0.05},
            confidence_level=0.8,
            min_confidence=0,
        )
        held, later = (model.assess(own) for own in (outputs[:, rows], outputs))
        of_set = np.isin(y[rows], inside)
        allowed = max(k for k in range(400) if binom.cdf(k, of_set.sum(), 0.05) <= 0.2)
        missed = (held.accepted & ~np.isin(held.label, inside))[of_set]
        assert missed.sum() == allowed
        assert held.accepted[np.isin(held.label, inside)].all()
        false.append(
            (later.accepted & ~np.isin(later.label, inside))[np.isin(y, inside)].mean() > 0.05
        )
    assert 0 < sum(false) <= binom.ppf(0.99, 40, 0.2)
    assert "classes 0 and 2 are accepted under a label outside them" in str(model.certificate_)
    with pytest.raises(ValueError, match="inside and outside"):
        model.certify(outputs, y, max_miss={(0, 1, 2, 3): 0.1})


@pytest.mark.parametrize("risks", [(0.6, 0.3, 0.1), (0.2, 0.9, 0.5), (0.5, 0.5, 0.5)])
def test_a_budgets_bound_by_enumeration(risks):
    """Every sample of eight rows from three scores, with ties, and a risk that need not fall."""
    budget, chances, risks, false = (
        ReviewBudget(0.5, budget=0.3),
        np.array([0.3, 0.3, 0.4]),
        np.array(risks),
        0.0,
    )
    cells = np.r_[chances * risks, chances * (1 - risks)]
    for drawn in map(np.array, itertools.combinations_with_replacement(range(6), 8)):
        nowhere = np.zeros(8, dtype=bool)
        sample = Sample(1.0 * (drawn % 3), 1 * nowhere, 1 * (drawn < 3), ~nowhere, nowhere)
        earned = ReviewBudget(budget.earned(sample, 0.6), budget=0.3)
        (threshold,), _ = earned.thresholds(
            [sample], Conditions(np.zeros(1), 0.6, 0.4), np.array([-np.inf])
        )
        taken, counts = np.arange(3) >= threshold, np.bincount(drawn, minlength=6)
        if (chances * (risks - earned.rate))[taken].sum() > 0:
            false += math.factorial(8) * np.prod(cells**counts / list(map(math.factorial, counts)))
    assert 0.02 < false <= 0.6


def test_a_budget_refers_its_share_and_earns_clopper_and_pearsons_bound():
    outputs, y = model_probabilities(999)
    certificate = (
        ModelReference().certify(outputs, y, max_error=None, max_referred=0.2).certificate_
    )
    assert certificate.accepted in (799, 800)  # the row at the threshold is within rounding
    assert certificate.bound == pytest.approx(
        beta.ppf(0.96, certificate.errors + 1, 799 - certificate.errors), rel=0.01
    )
    with pytest.raises(ValueError, match="max_error=None"):
        ModelReference().certify(outputs, y, max_referred=0.2)


def test_a_budget_does_not_refer_a_whole_block_of_ties(rng):
    second = rng.choice([0.6, 0.9, 0.99], 2000, p=[0.1, 0.6, 0.3])
    model = ModelReference().certify(
        [np.c_[1 - second, second]],
        1 * (rng.random(2000) < second),
        max_error=None,
        max_referred=0.2,
    )
    assert model.certificate_.accepted == (second > 0.6).sum()
    assert 0.07 < model.certificate_.bound < 0.11


def test_a_reviewer_sees_the_likeliest_classes_and_who_said_what(certified, tmp_path):
    model = ModelReference(classes=["ant", "bee", "cow", "doe"])
    outputs, y = model_probabilities(900, n_models=2)
    model.certify(
        {"ours": outputs[0], "theirs": outputs[1]}, np.array(model.classes)[y], max_error=0.02
    )
    new = {
        "ours": [[0.1, 0, 0.5, 0.4], [0.3, 0.3, 0.4, 0], [1, 0, 0, 0]],
        "theirs": [[0.1, 0, 0.1, 0.8], [0.3, 0.3, 0.4, 0], [1, 0, 0, 0]],
    }
    frame = model.assess(new).to_frame()
    assert frame["likeliest"].tolist() == ["doe 60%;cow 30%;ant 10%", "cow 40%;ant 30%;bee 30%", ""]
    assert frame["who_said_what"].tolist() == ["ours: cow;theirs: doe", "", ""]
    report(model, new, path=tmp_path / "r.html")
    assert "ours: cow, theirs: doe" in (tmp_path / "r.html").read_text()
    views, X, y = certified
    first, second = np.argmax(views.predict_proba(X)[:, :2], axis=0)
    frame = views.assess([X[0][[first]], X[1][[second]], None]).to_frame()
    assert frame["who_said_what"][0] == "view0: 0;view1: 1"
