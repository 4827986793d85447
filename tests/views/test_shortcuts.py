"""Each thing that saves time gives what the slow way gives."""

import numpy as np
import pytest

from demur import Monitor, MultiViewClassifier
from demur._gate.estimator import predictor_of
from demur._stream.monitor import stream_of
from demur._views.heads.kernel import fit_kernel_head
from demur._views.inspector import ViewInspector


@pytest.mark.parametrize(("n_classes", "is_thinned"), [(3, True), (150, False)])
def test_a_head_keeps_few_landmarks_only_where_they_do_as_well(rng, n_classes, is_thinned):
    centres, y = 1.5 * rng.normal(size=(n_classes, 8)), np.arange(3200) % n_classes
    x, rows = centres[y] + rng.normal(size=(3200, 8)), np.arange(1200)
    prior = np.bincount(y[rows]) / 1200
    heads = [
        fit_kernel_head(x[rows], y[rows], prior, rows, rows, tolerance, np.random.default_rng(0))[0]
        for tolerance in (0.02, 1e-9)
    ]
    assert (len(heads[0].coefficients) <= 400) == is_thinned
    assert len(heads[1].coefficients) == 1200
    thin, whole = ((head.scores(x[1200:]).argmax(axis=1) == y[1200:]).mean() for head in heads)
    assert thin > whole - 0.01


def test_stacked_pairs_give_each_pairs_own_discord(rng):
    y, shared = np.arange(300) % 2, rng.normal(size=(300, 6))
    X = [shared @ rng.normal(size=(6, n)) + rng.normal(size=(300, n)) for n in (1, 4, 9)]
    model = MultiViewClassifier(random_state=0).fit([*X, rng.normal(size=(300, 2))], y)
    partners = predictor_of(model).scorer.model.screen.features.partners
    coordinates = rng.normal(size=(4, 7, 9))
    found = partners.discord(coordinates)
    assert len({len(pair.correlations) for pair in partners.pairs}) > 2
    for pair in partners.pairs:
        a = coordinates[pair.first, :, : len(pair.first_directions)] @ pair.first_directions
        b = coordinates[pair.second, :, : len(pair.second_directions)] @ pair.second_directions
        rest = (b - pair.correlations * a) / np.sqrt(1 - pair.correlations**2)
        base = 4 + (a**2).sum(axis=1)
        ratio = (base + (rest**2).sum(axis=1)) / (base + (b**2).sum(axis=1))
        expected = (2 + len(pair.correlations)) * np.log(ratio) - pair.information
        slot = list(partners.views[pair.first]).index(pair.second)
        np.testing.assert_allclose(found[:, pair.first, slot], expected, atol=1e-9)


@pytest.mark.parametrize("fault", [0.0, np.nan, 100])
def test_passing_over_calm_strides_changes_no_event(certified, monkeypatch, fault):
    model, X, _ = certified
    X = [np.vstack([x, x]) for x in X]
    X[1][333:610, 0] *= fault
    quick = Monitor(model)
    quick.assess(X)
    monkeypatch.setattr(ViewInspector, "calm", lambda _, __, own: np.zeros(len(own), bool))
    slow = Monitor(model)
    slow.assess(X)
    assert quick.events_ == slow.events_
    ours, theirs = (stream_of(monitor).state.window.quarantine for monitor in (quick, slow))
    for name in ("recent", "numbers", "run", "run_start", "rows_counted"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert [event.last_row is None for event in slow.events_] == [False]
