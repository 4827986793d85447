"""The figures of a study, and how Python shows them."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from demur import MultiViewClassifier, evaluate, report
from demur._reports.class_measures import class_measures

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=150)
X = pd.DataFrame(RNG.normal(size=(150, 5)) + 1.5 * np.eye(3, 5)[Y], columns=list("abcde"))
MODEL = MultiViewClassifier(head="kernel", random_state=0)


@pytest.fixture(scope="module")
def found():
    return evaluate(MODEL, X, Y, folds=3)


def test_each_classs_figures_are_scikit_learns(found):
    assert found.measures.giveaways == []
    for code, own in enumerate(found.measures.by_class):
        pair = code == Y, found.assessment.label == code
        expected = {
            "sensitivity": metrics.recall_score(*pair),
            "specificity": metrics.recall_score(*pair, pos_label=False),
            "ppv": metrics.precision_score(*pair),
            "npv": metrics.precision_score(*pair, pos_label=False),
            "f1": metrics.f1_score(*pair),
        }
        for name, value in expected.items():
            assert own[name] == pytest.approx(value)
            assert own["intervals"][name][0] < value < own["intervals"][name][1]


def test_a_class_with_no_error_still_has_an_interval_and_one_never_named_has_no_ppv():
    truth = np.repeat([0, 1], 10)
    first, second = class_measures(0 * truth, truth, np.arange(2), [np.ones(20)])
    wilson = binomtest(10, 10).proportion_ci(method="wilson")
    assert first["intervals"]["sensitivity"] == pytest.approx(wilson)
    assert second["ppv"] is None


def test_the_logistic_regression_is_on_the_same_folds(found):
    rival = make_pipeline(StandardScaler(), LogisticRegression())
    labels = cross_val_predict(rival, X, Y, cv=PredefinedSplit(found.fold))
    assert found.measures.logistic["accuracy"] == pytest.approx((labels == Y).mean())


def test_python_writes_the_page_and_a_notebook_shows_it(found, tmp_path):
    report(found, path=tmp_path / "study.html")
    page = (tmp_path / "study.html").read_text("utf-8")
    assert page.count('class="curve hue') == 3
    assert "Each class against the rest" in found._repr_html_()
    assert repr(found).startswith("Evaluation(150 rows in 3 folds: accuracy")


def test_a_column_that_gives_the_label_away_is_named_first(demur):
    table = X.assign(ward=np.array(["north", "east", "west"])[Y], label=Y)
    table.to_csv(demur.folder / "d.csv", index=False)
    views = "--view rest=* --view first=e,a --view middle=b:c"
    facts = demur.ok(f"evaluate d.csv {views} --head kernel --folds 2 -o r.html")
    columns = {name: view["columns"] for name, view in facts["views"].items()}
    assert columns == {"rest": ["d", "ward"], "first": ["e", "a"], "middle": ["b", "c"]}
    assert facts["giveaways"] == [{"column": "ward", "accuracy": 1.0}]
    page = (demur.folder / "r.html").read_text("utf-8")
    assert page.index("gives the label away: ward") < page.index('id="answer"')
    assert "lacks 'z'" in demur.refused("evaluate d.csv --view first=a,z -o s.html")
