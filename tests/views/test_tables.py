"""Categories, head="auto" and evaluate."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from demur import MultiViewClassifier, evaluate, load, metrics, save
from demur._views.classifier import view_scorer
from demur._views.heads.joint_kernel import JointKernel
from tests.samples import Sensors, paired_clusters, take
from tests.views.test_repair import interacting


def fit(X, y, **options):
    return MultiViewClassifier(random_state=0, **options).fit(X, y)


def patients(n_rows, rng):
    stage = rng.choice(["1", "2", "3", "4a"], n_rows)
    sex = rng.choice(np.array(["Male", "Female", None]), n_rows, p=[0.45, 0.45, 0.1])
    columns = {"age": rng.normal(60, 9, n_rows), "stage": stage, "sex": sex}
    y = np.isin(stage, ["2", "4a"])
    return pd.DataFrame(columns | {"smokes": rng.random(n_rows) < 0.3}), y


@pytest.mark.parametrize(
    "pack", [lambda X: X, pl.from_pandas, lambda X: X.astype({"sex": "category"})]
)
def test_categories_are_learnt_whatever_their_case(pack, rng, tmp_path):
    (train, y), (X, truth) = patients(300, rng), patients(200, rng)
    save(fit(pack(train), y), tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.score(pack(X), truth) > 0.97
    typed = X.assign(sex=" " + X["sex"].str.upper(), stage=X["stage"].str.upper())
    np.testing.assert_array_equal(model.predict_proba(typed), model.predict_proba(X))
    with pytest.warns(UserWarning, match="column 'sex': 'other' is no category"):
        unseen = model.predict_proba(X.assign(sex="other"))
    np.testing.assert_array_equal(unseen, model.predict_proba(X.assign(sex=None)))


def test_ids_dates_and_free_text_are_left_out_and_a_typo_is_an_error(rng):
    X, y = patients(200, rng)
    days = pd.date_range("2024-01-01", periods=4).repeat(50)
    extra = {"who": [f"p{row}" for row in range(200)], "seen": days, "day": days.astype(str)}
    with pytest.warns(UserWarning, match="is left out") as notes:
        model = fit(X.assign(**extra), y)
    assert [str(note.message).split("'")[1] for note in notes] == list(extra)
    np.testing.assert_array_equal(model.predict_proba(X), fit(X, y).predict_proba(X))
    with pytest.raises(ValueError, match="column 'age', row 3: \"6o\" is not a number"):
        fit(X.assign(age=X["age"].astype(object).mask(X.index.isin([3, 9]), "6o")), y)


def test_auto_keeps_useful_columns_without_fooling_itself(rng):
    def draw(n_rows, signal):
        y = rng.integers(2, size=n_rows)
        return rng.normal(size=(n_rows, 1500)) + signal * y[:, None] * (np.arange(1500) < 5), y

    train, (X, y) = draw(200, 1.3), draw(500, 1.3)
    assert fit(*train).score(X, y) > 0.85 > 0.8 > fit(*train, head="kernel").score(X, y)
    result = fit(*draw(200, 0)).assess(X)
    assert metrics.ece(result.confidence, result.label == y) < 0.15


def test_trees_earn_their_place_fade_with_a_view_and_are_stored(rng, tmp_path):
    train, (X, y) = interacting(1500, rng), interacting(1000, rng)
    auto, kernel = fit(*train), fit(*train, head="kernel")
    assert auto.score(X, y) > kernel.score(X, y) + 0.02
    for views in ([None, *X[1:]], [X[0], X[1], X[2] + 1000, X[3]]):
        np.testing.assert_allclose(
            auto.predict_proba(views), kernel.predict_proba(views), atol=1e-6
        )
    save(auto, tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict_proba(X), auto.predict_proba(X))
    assert view_scorer(fit(*Sensors(separation=0.7).draw(600))).model.joint is None


def test_a_kernel_across_views_earns_its_place_and_fades_with_a_view(rng):
    train, (X, y) = paired_clusters(400, rng), paired_clusters(500, rng)
    auto, apart = fit(*train), fit(*train, head="kernel")
    assert isinstance(view_scorer(auto).model.joint, JointKernel)
    assert auto.score(X, y) > 0.85 > 0.6 > apart.score(X, y)
    for views in ([None, X[1]], [X[0], X[1] + 1000]):
        np.testing.assert_allclose(auto.predict_proba(views), apart.predict_proba(views), atol=1e-6)
    alone = [auto.assess(take(X, [row])).score[0] for row in range(30)]
    np.testing.assert_allclose(alone, auto.assess(X).score[:30], atol=view_scorer(auto).rounding)


def test_a_kernel_across_views_learns_nothing_from_copies_within_groups(rng):
    views, y = rng.normal(size=(2, 100, 6)), rng.integers(2, size=100)
    groups = np.arange(400) % 100
    copies = list(views[:, groups] + 0.01 * rng.normal(size=(2, 400, 6)))
    model = MultiViewClassifier(random_state=0).fit(copies, y[groups], groups=groups)
    assert view_scorer(model).model.joint is None


def test_evaluate_answers_a_studys_questions(rng):
    X, y = Sensors(widths=(8, 12, 6), separation=2.5).draw(300)
    X[1][:8] = X[1][[np.flatnonzero(y != k)[-5 * n - 1] for n, k in enumerate(y[:8])]]
    views = {"a": X[0], "b": X[1], "c": X[2], "idle": rng.normal(size=(300, 2))}
    found = evaluate(MultiViewClassifier(random_state=0), views, np.array(list("xyz"))[y])
    result, measures = found.assessment, found.measures
    assert measures.accuracy == (result.label == np.array(list("xyz"))[y]).mean() > 0.85
    assert np.trace(measures.confusion) == round(300 * measures.accuracy)
    assert measures.auc == pytest.approx(roc_auc_score(y, result.probabilities, multi_class="ovr"))
    assert measures.intervals["accuracy"][0] < measures.accuracy < measures.intervals["accuracy"][1]
    assert [view["alone"] > 0.7 for view in measures.by_view] == [True, True, True, False]
    assert not next(iter(measures.columns)).startswith("idle")
    assert np.isin(np.argsort(-found.suspicion[:, 1])[:8], range(8)).sum() >= 6
    assert result.accepted is None


def test_evaluate_keeps_groups_apart_and_names_a_rare_class(rng):
    people = rng.permutation(np.repeat(np.arange(40), 6))
    X, y = rng.normal(size=(40, 5))[people] + 0.01 * rng.normal(size=(240, 5)), people % 2
    model = MultiViewClassifier(random_state=0)
    assert evaluate(model, X, y).measures.accuracy > 0.95
    with pytest.warns(UserWarning, match="class 2 has fewer groups than the 5 folds"):
        found = evaluate(model, X, np.where(people == 0, 2, y), people)
    assert found.measures.accuracy < 0.7
    assert len(found.measures.by_group) == len(set(zip(people, found.fold, strict=True))) == 40
    assert not found.assessment.probabilities[people == 0, 2].any()
