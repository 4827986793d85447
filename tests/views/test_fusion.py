from itertools import permutations

import numpy as np
import pytest

from demur import Opinion, fuse

RULES = ["bcf", "acbf", "abf"]


def dempster(views):
    """Dempster's rule for one row, on masses over the single classes and the whole frame."""
    n_classes = len(views[0])
    frame = frozenset(range(n_classes))
    combined = {frame: 1.0}
    for evidence in views:
        strength = sum(evidence) + n_classes
        masses = {frozenset([k]): e / strength for k, e in enumerate(evidence)}
        masses[frame] = n_classes / strength
        joint = {}
        for first, a in combined.items():
            for second, b in masses.items():
                joint[first & second] = joint.get(first & second, 0) + a * b
        conflict = joint.pop(frozenset(), 0)
        combined = {subset: mass / (1 - conflict) for subset, mass in joint.items()}
    return [combined[frozenset([k])] for k in range(n_classes)], combined[frame]


@pytest.mark.parametrize("n_views", [1, 2, 5])
def test_bcf_is_dempsters_rule(rng, n_views):
    evidence = rng.gamma(0.5, 10, size=(n_views, 20, 4))
    opinion = Opinion.from_evidence(fuse(evidence))
    for row in range(20):
        belief, uncertainty = dempster(evidence[:, row])
        np.testing.assert_allclose(opinion.belief[row], belief, rtol=1e-9)
        assert opinion.uncertainty[row] == pytest.approx(uncertainty)


def test_cumulative_fusion_sums_and_averaging_weighs_present_views_alike():
    evidence = [[[3, 0]], [[0, 6]], [[np.nan, np.nan]], [[9, 3]]]
    np.testing.assert_array_equal(fuse(evidence, "acbf"), [[12, 9]])
    np.testing.assert_array_equal(fuse(evidence, "abf"), [[4, 3]])


@pytest.mark.parametrize("rule", RULES)
def test_order_of_views_does_not_matter(rng, rule):
    evidence = rng.gamma(0.5, 10, size=(4, 10, 3))
    for order in permutations(range(4)):
        np.testing.assert_allclose(fuse(evidence[list(order)], rule), fuse(evidence, rule))


@pytest.mark.parametrize("rule", ["bcf", "acbf"])
def test_vacuous_view_changes_nothing(rng, rule):
    evidence = list(rng.gamma(0.5, 10, size=(3, 10, 3)))
    np.testing.assert_allclose(fuse([*evidence, np.zeros((10, 3))], rule), fuse(evidence, rule))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1e-30, 1, 1e8, 1e30])
def test_extreme_evidence_stays_finite_and_ordered(rule, dtype, size):
    fused = fuse(np.tile(np.array([size, size / 2, 0], dtype), (40, 1, 1)), rule)[0]
    assert fused.dtype == np.float64
    assert np.inf > fused[0] > fused[1] > fused[2] == 0


def test_rescaling_past_the_cap_keeps_the_ratio_of_classes():
    fused = fuse([[[2e30, 1e30]]] * 20)[0]
    assert fused[0] / fused[1] == pytest.approx(2**20)


@pytest.mark.parametrize("rule", RULES)
def test_row_with_no_view_is_vacuous(rule):
    np.testing.assert_array_equal(fuse(np.full((2, 1, 3), np.nan), rule), 0)


def test_opinion_round_trip(rng):
    evidence = rng.gamma(0.5, 10, size=(30, 5)) * 10.0 ** rng.integers(-3, 30, size=(30, 1))
    opinion = Opinion.from_evidence(evidence)
    strength = evidence.sum(axis=1, keepdims=True) + 5
    np.testing.assert_allclose(opinion.probability, (evidence + 1) / strength)
    np.testing.assert_allclose(opinion.to_evidence(), evidence)
    with pytest.raises(ValueError, match="Row 0 is no opinion"):
        Opinion([[0.5, 0.4]], [0.3])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.5])
def test_proposition_2_filtering_narrows_the_bad_views_lead(rng, rule, alpha):
    evidence = rng.gamma(0.7, 5, size=(4, 3000, 4))
    evidence[0] *= 8
    rows, truth = np.arange(3000), fuse(evidence[1:], rule).argmax(axis=1)
    bad = evidence[0].argmax(axis=1)
    before = Opinion.from_evidence(fuse(evidence, rule)).probability
    after = Opinion.from_evidence(fuse([alpha * evidence[0], *evidence[1:]], rule)).probability
    flipped = (before.argmax(axis=1) == bad) & (bad != truth)
    gain = (after - before)[rows, truth] - (after - before)[rows, bad]
    assert flipped.sum() > 500
    assert (gain[flipped] > 0).all()


@pytest.mark.parametrize("rule", RULES)
def test_proposition_3_filtering_raises_fused_uncertainty(rng, rule):
    evidence = rng.gamma(0.7, 5, size=(3, 2000, 4))
    filtered = [rng.uniform(0.001, 0.999, size=(2000, 1)) * evidence[0], *evidence[1:]]
    before, after = (Opinion.from_evidence(fuse(e, rule)).uncertainty for e in (evidence, filtered))
    assert (after > before).all()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([[1, 1], [1, -1]], "view 1, row 1: the evidence is negative"),
        ([[np.inf, 1], [1, 1]], "view 1, row 0: the evidence is infinite"),
        ([[1, 1], [np.nan, 1]], "view 1, row 1: the evidence is partly NaN"),
        ([[1, 1]], "view 1 has 1 rows and 2 classes, but view 0 has 2 rows"),
        ([1, 1], r"view 1: evidence must have the shape \(rows, classes\)"),
        ([["a", "b"]], "view 1: the evidence is not an array of numbers"),
    ],
)
def test_bad_evidence_names_the_view_and_the_cause(second, message):
    with pytest.raises(ValueError, match=message):
        fuse([np.ones((2, 2)), second])


def test_unknown_rule():
    with pytest.raises(ValueError, match="rule must be one of 'bcf', 'acbf', 'abf'"):
        fuse([[[1, 1]]], "mean")
