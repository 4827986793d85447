"""The gate's invariants, on every pair of its features."""

import numpy as np
import pytest
from scipy.stats import binom

from demur._gate.guarantees import GUARANTEES, guarantees_of
from tests.gate import crossings

CROSSINGS = crossings.covering_all_pairs()
ALLOWED = [crossing for crossing in CROSSINGS if not crossing.is_refused]
ALLOWED_OF_THREE = [
    crossings.CrossingOfThree(*factors)
    for factors in [
        ("views", "max_miss", "repaired", "fair", False, False, False, "f8 f4"),
        ("views", "error and misses", "go missing", "fair", True, False, False, "f4 f8"),
        ("references", "error and misses", "come back", "copies", False, False, False, "f8 f8"),
        ("auto", "max_miss", "quarantined", "fair", False, False, True, "f8 f4"),
        ("cascade", "error and misses", "whole", "fair", False, True, False, "f8 f8"),
        ("escalate", "max_miss", "go missing", "log", False, False, False, "f8 f8"),
        ("escalated answers", "error and misses", "whole", "fair", True, False, False, "f4 f8"),
        ("answers", "max_miss", "whole", "selective labels", False, True, False, "f8 f8"),
    ]
]
RUNS = 8


def test_every_guarantee_is_listed():
    assert {type(own) for c in ALLOWED for own in guarantees_of(c.spec)} == set(GUARANTEES)


@pytest.mark.parametrize("crossing", ALLOWED + ALLOWED_OF_THREE, ids=str)
def test_assess_accepts_what_was_tested(crossing):
    assert crossings.untested_rows(crossing) == 0


@pytest.mark.parametrize("crossing", ALLOWED + ALLOWED_OF_THREE, ids=str)
def test_false_certificates_stay_within_the_level(crossing):
    n_false, accepted = crossings.false_certificates(crossing, RUNS)
    assert n_false <= binom.ppf(0.99, RUNS, 1 - crossings.LEVEL)
    assert accepted > 0.01 or crossing.may_refer_all


def test_the_populations_would_expose_a_gate_that_accepts_everything(monkeypatch):
    monkeypatch.setattr("demur._gate.scoring.reaches", lambda _, score, *__: score == score)
    for chosen in (ALLOWED, ALLOWED_OF_THREE):
        caught = [crossings.false_certificates(crossing, 1)[0] for crossing in chosen]
        assert np.mean(caught) > 0.6


@pytest.mark.parametrize("crossing", [c for c in CROSSINGS if c.is_refused], ids=str)
def test_a_crossing_without_a_proof_is_refused(crossing):
    with pytest.raises(
        ValueError, match=r"share no column|no proof for a cascade|takes no segment|list of classes"
    ):
        crossings.false_certificates(crossing, 1)
