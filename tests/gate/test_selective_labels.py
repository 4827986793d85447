"""Labels that only some of a log's rows have."""

import numpy as np
import pandas as pd
import pytest

from demur import ModelReference, load

pytestmark = pytest.mark.filterwarnings("ignore")


def log(n_rows, rng):
    """Return a calibrated binary model's output, its confidence and the truth."""
    confidence, said = 1 - 0.5 * rng.beta(0.6, 2, n_rows), rng.integers(2, size=n_rows)
    truth = np.where(rng.random(n_rows) < confidence, said, 1 - said)
    return np.where(said, confidence, 1 - confidence), confidence, truth


def error_of(model, rng):
    second, _, truth = log(100_000, rng)
    result = model.assess([second])
    return (result.label.astype(int) != truth)[result.accepted].mean()


@pytest.mark.parametrize("rate", [lambda c: np.where(c > 0.9, 0.6, 0.1), lambda c: 0.7 * c**4])
def test_labels_that_favour_sure_rows_are_thinned(rng, rate):
    second, confidence, truth = log(10_000, rng)
    labelled = rng.random(10_000) < rate(confidence)
    alone = ModelReference().certify([second[labelled]], truth[labelled], max_error=0.07)
    model = ModelReference().certify([second], np.where(labelled, truth, None), max_error=0.07)
    assert error_of(model, rng) <= 0.07 < error_of(alone, rng)
    assert "no fair sample" in str(model.certificate_)


def test_a_random_sample_keeps_every_label(rng):
    for _ in range(20):
        second, _, truth = log(3000, rng)
        labelled = rng.random(3000) < 0.2
        model = ModelReference().certify([second], np.where(labelled, truth, np.nan))
        assert model.certificate_.rows == labelled.sum()


def test_each_segment_may_be_labelled_at_its_own_rate(rng):
    second, confidence, truth = log(4000, rng)
    site = rng.random(4000) < confidence**4
    labelled = rng.random(4000) < np.where(site, 0.8, 0.2)
    model = ModelReference().certify([second], np.where(labelled, truth, None), segment=site)
    assert model.certificate_.rows == labelled.sum()


@pytest.mark.parametrize("chosen_by", ["score", "predicted class"])
def test_scores_with_no_label_at_all_are_refused(rng, chosen_by):
    second, confidence, truth = log(2000, rng)
    labelled = confidence > 0.8 if chosen_by == "score" else second > 0.5
    with pytest.raises(ValueError, match=r"no label at all.*random sample"):
        ModelReference().certify([second], np.where(labelled, truth, None))


def test_every_command_sees_the_unlabelled_rows(demur, rng):
    second, confidence, truth = log(6000, rng)
    labelled = rng.random(6000) < np.where(confidence > 0.9, 0.9, 0.15)
    table = pd.DataFrame({"p": second, "y": np.where(labelled, truth.astype(str), "")})
    table.to_csv(demur.folder / "log.csv", index=False)
    for line in ("fit log.csv --label y", "reference log.csv --label y", "certify m log.csv"):
        certificate = demur.ok(f"{line} --max-error 0.07 -o {'n' if 'certify' in line else 'm'}")
        assert "no fair sample" in certificate["certificate"]["note"]
    assert error_of(load(demur.folder / "n"), rng) <= 0.07
