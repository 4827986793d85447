import numpy as np
import pytest
from scipy.stats import binom

from demur import ModelReference
from tests.samples import model_probabilities, take

pytestmark = pytest.mark.filterwarnings("ignore::demur.DriftWarning", "ignore:Cannot certify")


def test_class_shares_have_their_own_test_in_any_order(rng):
    y = rng.integers(20, size=3000)
    model = ModelReference().certify([0.005 + 0.9 * np.eye(20)[y]], y, max_error=0.05)
    for kept in (np.arange(10), 2 * np.arange(10)):
        new = 0.005 + 0.9 * np.eye(20)[rng.choice(kept, 2000)]
        assert model.assess([new]).drift == ["class shares"]


def test_one_class_at_a_time_names_no_view(certified):
    model, X, y = certified
    for label in range(3):
        assert model.assess(take(X, y == label)).drift == ["class shares"]


def test_a_small_part_of_the_rows_matters_under_a_tight_bound():
    model = ModelReference().certify(*model_probabilities(5000), max_error=0.02)
    new = model_probabilities(5000, seed=1)[0]
    assert not model.assess(new).drift
    new[1:, :200] = np.roll(new[:1, :200], 1, axis=2)
    assert model.assess(new).drift == ["confidence"]


@pytest.mark.parametrize(("held", "new"), [(100, 3000), (2000, 25), (1000, 1000)])
def test_false_warnings_keep_their_rate(held, new):
    warned = 0
    for seed in range(150):
        model = ModelReference(method="main")
        model.certify(
            *model_probabilities(held, n_models=1, n_classes=6, seed=seed), max_error=0.02
        )
        warned += bool(model.assess(model_probabilities(new, 1, 6, seed=seed + 999)[0]).drift)
    assert warned <= binom.ppf(0.995, 150, 0.01)
