import numpy as np
import pytest
from scipy.stats import binom

from demur import EvidenceFilter


def evidence_of(totals):
    """One view whose uncertainty falls as the total grows."""
    return np.column_stack([totals, np.zeros(len(totals))])[None]


def clean_totals(rng, n_rows, tied):
    """Totals that are uniform on (10, 11), or on 40 levels of it."""
    return 10 + (rng.integers(40, size=n_rows) / 40 if tied else rng.random(n_rows))


def true_false_alarm_rate(screen, tied):
    steps = 40 if tied else 4000
    return screen.flag(evidence_of(10 + np.arange(steps) / steps)).mean()


@pytest.mark.parametrize("tied", [False, True])
def test_false_alarm_rate_is_alpha_on_average(rng, tied):
    screens = (EvidenceFilter().fit(evidence_of(clean_totals(rng, 99, tied))) for _ in range(500))
    rates = [true_false_alarm_rate(screen, tied) for screen in screens]
    assert 0.03 < np.mean(rates) <= 0.05 + 3 * np.std(rates) / np.sqrt(500)


@pytest.mark.parametrize("tied", [False, True])
def test_confidence_level_bounds_the_rate_with_that_probability(rng, tied):
    def exceedances(level):
        samples = (evidence_of(clean_totals(rng, 400, tied)) for _ in range(300))
        screens = (EvidenceFilter(confidence_level=level).fit(sample) for sample in samples)
        return sum(true_false_alarm_rate(screen, tied) > 0.0503 for screen in screens)

    allowed = binom.ppf(0.999, 300, 0.1)
    assert exceedances(0.9) <= allowed
    if not tied:  # the printed claim: the plain threshold exceeds alpha about half the time
        assert exceedances(None) > 2 * allowed


@pytest.mark.parametrize("tied", [False, True])
def test_only_fdr_control_bounds_the_false_discovery_rate(rng, tied):
    shares, found = {"rate": [], "fdr": []}, []
    for _ in range(200):
        clean = evidence_of(clean_totals(rng, 1000, tied))
        batch = evidence_of(np.r_[rng.uniform(0, 10, 30), clean_totals(rng, 270, tied)])
        for control, own in shares.items():
            flagged = EvidenceFilter(control=control).fit(clean).flag(batch)[:, 0]
            own.append(flagged[30:].sum() / max(flagged.sum(), 1))
        found.append(flagged[:30].mean())
    assert np.mean(shares["fdr"]) <= 0.05 + 3 * np.std(shares["fdr"]) / np.sqrt(200)
    assert np.mean(found) > 0.9
    assert np.mean(shares["rate"]) > 0.2


@pytest.mark.parametrize(("alpha", "n_rows"), [(0.18, 149), (0.05, 19), (0.05, 400), (0.1, 29)])
def test_flag_pvalue_and_threshold_agree(alpha, n_rows):
    screen = EvidenceFilter(alpha=alpha).fit(evidence_of(np.arange(1.0, n_rows + 1)))
    totals = np.arange(0, n_rows + 1, 0.5)
    flagged = screen.flag(evidence_of(totals))[:, 0]
    pvalues = screen.pvalues(evidence_of(totals))[:, 0]
    np.testing.assert_array_equal(pvalues, (1 + np.floor(totals)) / (n_rows + 1))
    np.testing.assert_array_equal(flagged, pvalues <= alpha)
    np.testing.assert_array_equal(flagged, 2 / (2 + totals) > screen.thresholds_[0] * (1 + 1e-12))


@pytest.mark.parametrize(
    ("options", "needed"), [({}, 19), ({"control": "fdr"}, 19), ({"confidence_level": 0.95}, 59)]
)
def test_too_few_rows_warn_with_the_number_needed(options, needed):
    with pytest.warns(UserWarning, match=f"takes {needed} calibration rows, and view 0 has"):
        screen = EvidenceFilter(**options).fit(evidence_of(np.arange(1.0, needed)))
    assert screen.thresholds_[0] == np.inf
    assert not screen.flag(evidence_of([0.0])).any()
    enough = EvidenceFilter(**options).fit(evidence_of(np.arange(1.0, needed + 1)))
    assert enough.flag(evidence_of([0.0])).all()


def test_transform_scales_flagged_views_and_keeps_the_layout(rng):
    clean = {"a": rng.uniform(5, 9, (50, 2)), "b": rng.uniform(5, 9, (50, 2))}
    screen = EvidenceFilter(alpha=0.1).fit(clean)
    new = {"b": [[1, 0], [np.nan, np.nan]], "a": [[8, 8], [1, 2]]}
    filtered = screen.transform(new)
    np.testing.assert_allclose(filtered["a"], [[8, 8], [0.1, 0.2]])
    np.testing.assert_allclose(filtered["b"], [[0.1, 0], [np.nan, np.nan]])
    assert screen.flag(new).tolist() == [[False, True], [True, True]]
    assert np.isnan(screen.pvalues(new)).tolist() == [[False, False], [False, True]]
    assert screen.transform(np.ones((2, 7, 2))).shape == (2, 7, 2)


@pytest.mark.parametrize("level", [None, 0.9])
def test_row_does_not_depend_on_its_batch(rng, level):
    screen = EvidenceFilter(confidence_level=level).fit(rng.gamma(2, 2, (2, 100, 3)))
    batch = rng.gamma(1, 2, (2, 40, 3))
    alone = [screen.transform(batch[:, [row]]) for row in range(40)]
    np.testing.assert_array_equal(np.concatenate(alone, axis=1), screen.transform(batch))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "alpha must be a number strictly between 0 and 1"),
        ({"alpha": 1}, "alpha must be"),
        ({"alpha": np.nan}, "alpha must be"),
        ({"control": "fwer"}, "control must be one of"),
        ({"control": "fdr", "confidence_level": 0.9}, "cannot be combined"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        EvidenceFilter(**options).fit(np.ones((1, 30, 2)))


def test_other_views_than_at_fit_are_refused():
    with pytest.raises(ValueError, match="has 1 views and 2 classes, but had 2 views"):
        EvidenceFilter().fit(np.ones((2, 30, 2))).flag(np.ones((1, 3, 2)))
