"""What screen="auto" catches, what it leaves alone, and how it copes with awkward data."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from demur import MultiViewClassifier, faults, metrics
from demur._demo.digits import load_digits
from demur._views.heads.ridge import exact_ridge
from tests.samples import Sensors, take


def false_alarm_rates(n_fits, **options):
    source = Sensors(widths=(5, 5, 5))
    X, _ = source.draw(1500)
    models = (
        MultiViewClassifier(head="kernel", random_state=seed, **options) for seed in range(n_fits)
    )
    fitted = (model.fit(*source.draw(160)) for model in models)
    return np.array([model.assess(X).view_flagged.mean(axis=0) for model in fitted])


@pytest.mark.parametrize("screen", ["auto", "uncertainty"])
def test_alpha_is_the_total_false_alarm_rate(screen):
    assert 0.07 < false_alarm_rates(25, alpha=0.1, screen=screen).mean() < 0.117


def test_screen_confidence_level_bounds_the_rate_with_that_probability():
    rates = false_alarm_rates(25, alpha=0.1, screen_confidence_level=0.9)
    assert (rates > 0.1).mean() <= 0.2
    assert rates.mean() > 0.01


@pytest.mark.parametrize("kind", ["noise", "dead", "gain", "offset", "spikes"])
def test_gross_faults_are_caught_and_cost_no_more_than_missing_views(digits, kind):
    model, X, y = digits[0], take(digits[1], slice(400)), digits[2][:400]
    broken, mask = faults.inject(X, kind, views=3, random_state=0)
    result = model.assess(broken)
    known = {name: np.where(mask[:, [v]], np.nan, view) for v, (name, view) in enumerate(X.items())}
    assert (result.view_reason[mask] == "implausible").mean() > 0.95
    assert result.view_flagged[~mask].mean() < 0.08
    assert (result.label == y).mean() > model.score(known, y) - 0.015


def test_swapped_view_disagrees_and_its_neighbours_are_not_blamed(digits):
    model, X, y = digits
    broken, mask = faults.inject(X, "swap", y=y, random_state=0)
    result = model.assess(broken)
    assert (result.view_reason[mask] == "disagrees").mean() > 0.8
    assert result.view_flagged[~mask].mean() < 0.08
    assert result.view_weight[mask].mean() < 0.2
    assert result.view_weight[~mask].mean() > 0.95
    assert (result.label == y).mean() > model.score(X, y) - 0.015


def test_discount_grows_with_severity(digits):
    model, X, _ = digits
    noisy = (
        faults.inject(take(X, slice(200)), "noise", views=["pixel"], strength=s, random_state=0)[0]
        for s in (0.02, 0.6, 1, 5)
    )
    weights = [model.assess(views).view_weight[:, 3].mean() for views in noisy]
    assert 1 >= weights[0] > 0.95 > weights[1] > weights[2] > weights[3] == 0


def test_probabilities_are_calibrated_on_real_rows(digits):
    model, X, y = digits
    result = model.assess(X)
    assert metrics.ece(result.confidence, result.label == y) < 0.05
    views, labels = load_digits()
    train = np.random.default_rng(0).permutation(2000)[:800]
    rival = make_pipeline(StandardScaler(), LogisticRegression())
    rival.fit(np.hstack(list(views.values()))[train], labels[train])
    theirs = log_loss(y, rival.predict_proba(np.hstack(list(X.values()))))
    assert log_loss(y, model.predict_proba(X)) <= theirs


def test_probabilities_are_calibrated_with_imbalanced_classes():
    source = Sensors(separation=0.5, prior=[0.85, 0.12, 0.03])
    model, (X, y) = MultiViewClassifier(random_state=0).fit(*source.draw(1000)), source.draw(4000)
    result = model.assess(X)
    assert metrics.ece(result.confidence, result.label == y) < 0.03
    np.testing.assert_allclose(model.predict_proba(X).mean(axis=0), source.prior, atol=0.025)


@pytest.mark.parametrize("rare", [0, 8])
def test_rare_class_is_not_taken_for_a_fault(rare):
    views, digit = load_digits()
    views = {name: views[name] for name in ("fourier", "zernike", "morphology")}
    order = np.random.default_rng(rare).permutation(2000)
    own, others = order[digit[order] == rare], order[digit[order] != rare]
    train = np.r_[own[:20], others[:1000]]
    screened, plain = (
        MultiViewClassifier(screen=screen, random_state=0)
        .fit(take(views, train), digit[train] == rare)
        .predict(take(views, own[20:]))
        .mean()
        for screen in ("auto", None)
    )
    assert screened >= plain - 0.03
    assert plain > 0.3


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_copies_and_groups_do_not_leak_into_calibration(rng, jitter):
    source = Sensors(separation=0.5)
    (train, y), (X, truth) = source.draw(200), source.draw(2000)
    patients = rng.permutation(np.repeat(np.arange(200), 5))
    copies = [view + jitter * rng.normal(size=view.shape) for view in take(train, patients)]
    model = MultiViewClassifier(random_state=0)
    result = model.fit(copies, y[patients], groups=patients if jitter else None).assess(X)
    assert metrics.ece(result.confidence, result.label == truth) < 0.08
    assert result.view_flagged.mean() < 0.1
    if jitter:
        leaky = model.fit(copies, y[patients]).assess(X)
        assert metrics.ece(leaky.confidence, leaky.label == truth) > 0.15


def test_leave_one_group_out_equals_refitting(rng):
    points, targets = rng.normal(size=(12, 5)), rng.normal(size=(12, 2))
    gram, groups = points @ points.T, np.array([0, 0, 0, 1, 2, 2, 3, 4, 5, 5, 0, 6])
    held_out = exact_ridge(gram, targets, groups, 0.3)[1]
    for out in (groups == group for group in range(7)):
        system = gram[~out][:, ~out] + 0.3 * np.eye((~out).sum())
        expected = gram[out][:, ~out] @ np.linalg.solve(system, targets[~out])
        np.testing.assert_allclose(held_out[out], expected)


def test_gross_faults_are_discounted_with_too_few_rows_for_a_pvalue(sensors):
    with pytest.warns(UserWarning, match="takes 99 calibration rows.*at least 248 independent"):
        model = MultiViewClassifier(alpha=0.01, head=GaussianNB(), random_state=0).fit(
            *sensors.draw(60)
        )
    X, y = sensors.draw(300)
    result = model.assess(faults.inject(X, "noise", views=[0], strength=5, random_state=0)[0])
    assert result.view_weight[:, 0].mean() < 0.1
    assert (result.label == y).mean() > model.score([None, *X[1:]], y) - 0.02


def test_zeros_in_a_binary_view_are_no_fault(sensors):
    def with_switch(X, y):
        return [*X, (y[:, None] == 0).astype(float)], y

    model = MultiViewClassifier(random_state=0).fit(*with_switch(*sensors.draw(400)))
    X, y = with_switch(*sensors.draw(400))
    result = model.assess(X)
    assert result.view_weight[y != 0, 3].mean() > 0.9
    assert result.view_flagged[:, 3].mean() < 0.1
