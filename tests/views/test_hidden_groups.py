"""A column of ids that shows the rows to come in groups, where nobody named them."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from demur import ModelReference, MultiViewClassifier, evaluate

pytestmark = pytest.mark.filterwarnings("ignore")
WAYS_OUT = r"the rows of one id are alike.*--group.*--ignore"


def visits(rng, n_patients, each, column="patient_id", spell="P{}".format):
    """A patient's visits have one label, and much the same readings."""
    who = rng.permutation(np.repeat(np.arange(n_patients), each))
    y = rng.integers(2, size=n_patients)
    x = (rng.normal(size=(n_patients, 3)) + y[:, None])[who] + 0.3 * rng.normal(size=(len(who), 3))
    return pd.DataFrame(x, columns=list("abc")).assign(**{column: list(map(spell, who))}), y[who]


def log_of_answers(rng, is_alike):
    """The labels are independent. With `is_alike`, the model fails on some users throughout."""
    who = rng.integers(100, size=1000)
    truth = rng.integers(2, size=1000)
    wrong = rng.random(100)[who] < 0.1 if is_alike else rng.random(1000) < 0.1
    columns = {"label": truth ^ wrong, "confidence": expit(2 + rng.normal(size=1000))}
    return pd.DataFrame(columns).assign(user_id=who, truth=truth)


def model(**options):
    return MultiViewClassifier(head="kernel", random_state=0, **options)


@pytest.mark.parametrize(
    ("n_patients", "each", "column", "spell"),
    [
        (150, 2, "patient_id", "P{}".format),
        (40, 8, "CustomerID", int),
        (150, 3, "patient", "P{}".format),
        (6, 50, "subject_id", int),
        (150, 2, "who", lambda n: hashlib.sha256(bytes([n])).hexdigest()),
    ],
)
def test_recurring_ids_are_refused_until_they_are_groups(rng, n_patients, each, column, spell):
    X, y = visits(rng, n_patients, each, column, spell)
    with pytest.raises(ValueError, match=f"{column}.*{WAYS_OUT}"):
        model().fit(X, y)
    with pytest.raises(ValueError, match=WAYS_OUT):
        evaluate(model(views={"lab": list("abc")}), X, y)
    model().fit(X, y, groups=X[column])


def test_readings_alone_may_show_the_groups(rng):
    X, y = visits(rng, 40, 10)
    with pytest.raises(ValueError, match=WAYS_OUT):
        model().fit({"lab": X[list("abc")], "who": X[["patient_id"]]}, rng.permutation(y))


def test_certify_refuses_them_though_fit_saw_each_patient_once(rng):
    fitted = model().fit(*visits(rng, 200, 1))
    X, y = visits(rng, 100, 5, spell="Q{}".format)
    with pytest.raises(ValueError, match=WAYS_OUT):
        fitted.certify(X, y)
    assert fitted.certify(X, y, groups=X["patient_id"]).certificate_.rows == 100


def test_categories_and_ids_of_independent_rows_pass(rng):
    X, y = visits(rng, 600, 1)
    product = rng.integers(150, size=600)
    X = X.assign(
        product_id=product,
        price=1.5 * product,
        shelf=product % 5 + (X.a > 2),
        site_id=3 * y + rng.integers(3, size=600),
    )
    assert model().fit(X[:300], y[:300]).certify(X[300:], y[300:]).certificate_.rows == 300
    X, y = visits(rng, 30, 10, "category_id")
    with pytest.raises(ValueError, match="ordinary category, name it in believe"):
        model().fit(X, y)
    model(believe=["category_id"]).fit(X[:150], y[:150]).certify(X[150:], y[150:])


@pytest.mark.parametrize("command", ["fit t.csv --max-error 0.2", "evaluate t.csv --folds 2"])
def test_the_commands_refuse_them_and_take_each_way_out(demur, rng, command):
    X, y = visits(rng, 60, 5)
    X.assign(label=y).to_csv(demur.folder / "t.csv", index=False)
    line = f"{command} --head kernel -o out.html"
    assert "--group" in demur.refused(line)
    for flag in ("group", "ignore", "believe"):
        demur.ok(f"{line} --{flag} patient_id")


def test_they_are_found_in_a_file_of_labels(demur, rng):
    X, y = visits(rng, 60, 5)
    X[list("abc")].to_csv(demur.folder / "t.csv", index_label="sample")
    X[["patient_id"]].assign(label=y)[::-1].to_csv(demur.folder / "y.csv", index_label="sample")
    assert "'patient_id' has 60 ids" in demur.refused("fit t.csv --labels y.csv --id sample -o m")


def test_a_log_is_refused_where_its_errors_go_by_id(demur, rng):
    for name, is_alike in (("alike", True), ("plain", False)):
        log_of_answers(rng, is_alike).to_csv(demur.folder / f"{name}.csv", index=False)
    assert demur.ok("reference plain.csv --max-error 0.2 -o m")["certificate"]["rows"] == 1000
    for command in ("reference", "certify m"):
        line = f"{command} alike.csv --max-error 0.2 -o other"
        assert "'user_id' has 100 ids" in demur.refused(line)
        assert demur.ok(f"{line} --group user_id")["certificate"]["rows"] == 100
        assert demur.ok(f"{line} --ignore user_id")["certificate"]["rows"] == 1000
    log = log_of_answers(rng, True)
    with pytest.raises(ValueError, match=WAYS_OUT):
        ModelReference().certify(log.drop(columns="truth"), log["truth"])
