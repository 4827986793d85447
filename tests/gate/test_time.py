"""Logs are split in blocks of time, and certified for what they are worth."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit, ndtr

from demur import Gate, ModelReference, MultiViewClassifier, evaluate
from demur._core.time_series import Timeline, memory_of
from demur._data.times import as_times


def slow(rng, shape, keep):
    """Standard normal columns, which keep this share of their last value."""
    noise = rng.normal(size=(shape[0] + 500, *shape[1:]))
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], noise, axis=0)[500:]


def log(rng, n_rows, keep=0.97):
    y = 1 * (slow(rng, (n_rows,), keep) > 0)
    return slow(rng, (n_rows, 6), keep) + 2 * y[:, None] * [1, 1, 1, 0, 0, 0], y


def notes(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        work()
    return " ".join(str(note.message) for note in caught)


@pytest.fixture(scope="module")
def logged():
    x, y = log(np.random.default_rng(0), 7000)
    model = MultiViewClassifier(random_state=0).fit(x[:600], y[:600], time=np.arange(600))
    return model, x[600:], y[600:]


def test_memory_is_that_of_the_process_also_where_devices_take_turns(rng):
    assert (memory_of(rng.normal(size=(2000, 200))) == 1).mean() > 0.97
    alone = memory_of(slow(rng, (20_000, 20), 0.9))
    in_turns = memory_of(slow(rng, (1000, 20, 20), 0.9).reshape(-1, 20))
    assert 15 < np.median(alone) < 35  # (1 + 0.9) / (1 - 0.9) is 19
    assert 15 < np.median(in_turns) < 35


def test_blocks_keep_ties_and_groups_and_have_a_margin(rng):
    time, y = rng.permutation(np.arange(500).repeat(2)), rng.integers(2, size=1000)
    timeline = Timeline.of(time, y, np.arange(1000))
    blocks = timeline.equal_blocks(5)
    np.testing.assert_array_equal(blocks, time // 100)
    assert set(time[~timeline.clear_of(blocks == 2)]) == set(range(190, 310))
    groups = time // 30
    blocks = Timeline.of(time, y, groups).equal_blocks(5)
    assert all(len(set(blocks[groups == group])) == 1 for group in set(groups))


def test_classes_that_were_recorded_in_turn_are_in_every_block():
    y = np.arange(4).repeat(100)
    blocks = Timeline.of(np.arange(400.0), y, np.arange(400)).equal_blocks(5)
    np.testing.assert_array_equal(blocks, np.tile(np.arange(5).repeat(20), 4))


def test_windows_that_share_samples_are_never_on_both_sides(rng):
    windows = np.lib.stride_tricks.sliding_window_view(rng.normal(size=(2, 240)), 40, axis=1)
    windows = windows.swapaxes(0, 1)[::2]
    timeline, at = Timeline(np.linspace(0, 1, 101), 0), np.arange(101)
    clear = timeline.clear_of((at >= 40) & (at < 60), [windows])
    assert not clear[23:77].any()
    assert clear[:21].all()
    assert clear[79:].all()


@pytest.mark.parametrize(
    "spelt",
    [
        ["2024-03-25 09:00", "2024-04-03T10:00:00", "2024-04-03 12:30:00.5"],
        ["25/03/2024 09:00", "03/04/2024 10:00", "3/4/24 12:30"],
        ["3/25/2024 9:00 AM", "4/3/2024 10:00 AM", "4/3/2024 1:30 PM"],
        ["02.03.2024", "01.04.2024", "02.04.2024"],
        ["2024-03-25T09:00+02:00", "2024-03-25T08:00Z", "2024-03-25T05:00-05:00"],
        ["25 Mar 2024", "Apr 3, 2024", "4-May-24"],
        ["9", "10", "10,5"],
        ["9:05", "10:00", "23:59:30"],
    ],
)
def test_times_as_people_write_them(spelt):
    assert (np.diff(as_times(np.array(spelt, dtype=object))) > 0).all()


@pytest.mark.parametrize(
    ("spelt", "cause"),
    [
        (["03/04/2024", "05/04/2024"], "day or the month first"),
        (["13/04/2024", "04/13/2024"], "others the month"),
        (["2024-03-01", "soon"], 'row 1: "soon" is no time'),
    ],
)
def test_a_doubtful_time_is_refused(spelt, cause):
    with pytest.raises(ValueError, match=cause):
        as_times(np.array(spelt, dtype=object))


def test_a_log_without_time_is_taken_in_its_order_and_a_sorted_table_is_not(rng):
    x, y = log(rng, 300)
    fit = MultiViewClassifier(head="kernel", screen=None).fit
    assert "time=" in notes(lambda: fit(x, y))
    assert "time=" not in notes(lambda: fit(x, y, time=np.arange(300)))
    x, y = log(rng, 300, keep=0)
    x += 3 * rng.normal(size=(300, 1))  # so that sorting by one column nearly sorts all
    for order in (np.argsort(y), np.argsort(x[:, 4])):
        assert "time=" not in notes(lambda order=order: fit(x[order], y[order]))


def bursty_outputs(rng, n_rows, risk, keep):
    """Every row has the same score, and errors come in bursts."""
    wrong = ndtr(slow(rng, (n_rows,), keep)) < risk
    return [np.tile([0.01, 0.99], (n_rows, 1))], 1 - wrong


@pytest.mark.filterwarnings("ignore")
def test_thinning_keeps_false_certificates_near_the_level(rng):
    def passed(risk, **time):
        runs = (bursty_outputs(rng, 4000, risk, 0.97) for _ in range(40))
        gates = (
            ModelReference().certify(*own, max_error=0.2, confidence_level=0.9, **time)
            for own in runs
        )
        return np.mean([gate.certificate_.accepted > 0 for gate in gates])

    assert passed(0.21, groups=np.arange(4000)) > 0.15  # which says that rows are independent
    assert passed(0.21) <= 0.1
    assert passed(0.21, time=np.arange(4000)) <= 0.1
    assert passed(0.02, time=np.arange(4000)) > 0.9


def test_certify_says_what_a_log_is_worth_in_any_order(rng):
    (x,), y = bursty_outputs(rng, 4000, 0.03, 0.97)
    assert "time=" in notes(lambda: ModelReference().certify([x], y, max_error=0.2))
    time, order = pd.date_range("2024", periods=4000, freq="s"), rng.permutation(4000)
    first = ModelReference().certify([x], y, max_error=0.2, time=time).certificate_
    second = ModelReference().certify([x[order]], y[order], max_error=0.2, time=time[order])
    assert first == second.certificate_
    assert first.rows < 400 < first.log_rows == 4000
    assert all(words in str(first) for words in ("future is like", "--adapt", "no proof"))
    independent = [expit(rng.normal(3, size=(1000, 1)) * [-1, 1])], np.ones(1000, dtype=int)
    gate = ModelReference(classes=[0, 1]).certify(*independent, time=np.arange(1000))
    assert gate.certificate_.rows == 1000


@pytest.mark.filterwarnings("ignore")
def test_the_drift_check_allows_for_a_logs_memory_and_still_sees_a_fault(logged):
    model, x, y = logged

    def warning_share(shift=0):
        model.certify(x[:3200], y[:3200], max_error=0.2, time=600 + np.arange(3200))
        return np.mean([bool(model.assess(own + shift).drift) for own in np.split(x[3200:], 16)])

    assert warning_share() < 0.15
    assert warning_share(12) == 1


@pytest.mark.filterwarnings("ignore")
def test_evaluate_with_time_does_not_reward_neighbours(rng):
    x, y = slow(rng, (400, 6), 0.99), 1 * (slow(rng, (400,), 0.95) > 0)
    model = MultiViewClassifier(head="kernel", screen=None, random_state=0)
    shuffled = rng.permutation(400)
    assert evaluate(model, x[shuffled], y[shuffled], folds=3).measures.auc > 0.75
    assert evaluate(model, x, y, folds=3).measures.auc < 0.6
    assert evaluate(model, x, y, folds=3, time=np.arange(400)).measures.auc < 0.6


def test_commands_certify_on_the_latest_rows_of_a_shuffled_log(demur, rng):
    x, y = log(rng, 900, keep=0.5)
    table = pd.DataFrame(x, columns=list("abcdef")).assign(label=y)
    table["at"] = pd.date_range("2024-03-10", periods=900, freq="h").strftime("%d/%m/%Y %H:%M")
    table.loc[630:, "label"] = rng.integers(2, size=270)
    table.sample(frac=1, random_state=0).to_csv(demur.folder / "log.csv", index=False)
    fitted = demur.ok("fit log.csv --time at --max-error 0.2 -o m")
    assert (fitted["rows"], fitted["encoded"]) == (612, {})
    assert (fitted["certificate"]["log_rows"], fitted["certificate"]["accepted"]) == (270, 0)
    table.drop(columns="at").to_csv(demur.folder / "bare.csv", index=False)
    assert demur.ok("predict m bare.csv -o d.csv")["rows"] == 900
    assert "no time column 'at'" in demur.refused("certify m bare.csv --max-error 0.2 -o n")
    assert demur.ok("report m log.csv -o r.html")["rows"] == 900


def test_a_named_column_of_seconds_is_no_feature(rng):
    y = rng.integers(2, size=200)
    table = pd.DataFrame(rng.normal(size=(200, 2)) + y[:, None], columns=["a", "b"])
    table["at"] = 1.7e9 + rng.exponential(size=200).cumsum()
    model = MultiViewClassifier(random_state=0).fit(table, y, time="at")
    for later in (table.drop(columns="at"), table.assign(at=0)):
        np.testing.assert_array_equal(model.predict_proba(later), model.predict_proba(table))


@pytest.mark.filterwarnings("ignore")
def test_a_log_must_be_split_in_time_and_told_to_both(logged, rng):
    model, x, y = logged
    with pytest.raises(ValueError, match="fit was given time, so certify needs that too"):
        model.certify(x, y)
    first, second = np.split(rng.permutation(1500), [900])
    shuffled = MultiViewClassifier(head="kernel").fit(x[first], y[first], time=first)
    with pytest.raises(ValueError, match="lie in the stretch of time that fit was given"):
        shuffled.certify(x[second], y[second], time=second)
    partly = np.r_[second, 1500:3000]
    with pytest.warns(UserWarning, match="left out of the certificate"):
        shuffled.certify(x[partly], y[partly], time=partly)
    assert shuffled.certificate_.log_rows == pytest.approx(1500, abs=10)
    another_clock = np.arange(500)
    assert model.certify(x[:500], y[:500], time=another_clock).certificate_.log_rows == 500


@pytest.mark.filterwarnings("ignore")
def test_a_log_without_time_is_refused_if_it_is_interleaved_or_shuffled(rng):
    y = rng.integers(2, size=120).repeat(25)
    x = rng.normal(size=(120, 6)).repeat(25, axis=0) + y[:, None] + 0.1 * rng.normal(size=(3000, 6))
    model = MultiViewClassifier(head="kernel", random_state=0).fit(x[:2000:2], y[:2000:2])
    with pytest.raises(ValueError, match="a log into an earlier and a later part"):
        model.certify(x[1:2000:2], y[1:2000:2])
    later = 2000 + rng.permutation(1000)
    with pytest.raises(ValueError, match="as if they were shuffled"):
        model.certify(x[later], y[later])
    assert model.certify(x[2000:], y[2000:]).certificate_.rows <= 40


def test_the_command_takes_a_files_order_as_time(demur, rng):
    x, y = log(rng, 900)
    pd.DataFrame(x, columns=list("abcdef")).assign(label=y).to_csv(
        demur.folder / "log.csv", index=False
    )
    fitted = demur.ok("fit log.csv --max-error 0.2 -o m")
    assert (fitted["rows"], fitted["certificate"]["log_rows"]) == (612, 270)
    assert fitted["certificate"]["rows"] < 30


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shown_by", ["scores", "classes"])
def test_a_memory_that_no_error_shows_still_counts(rng, shown_by):
    spells, noise = rng.normal(size=20).repeat(150), rng.normal(size=3000)
    y = 1 * (spells > 0) if shown_by == "classes" else rng.integers(2, size=3000)
    second = expit((2 * y - 1) * (6 + noise + 0.6 * spells * (shown_by == "scores")))
    model = ModelReference().certify([second], y, max_error=0.05, time=np.arange(3000))
    assert (model.certificate_.rows < 30, model.certificate_.accepted) == (True, 0)


@pytest.mark.filterwarnings("ignore")
def test_a_gate_thins_bursts_and_takes_a_sorted_table_whole(rng):
    score = rng.normal(size=3000)
    correct = rng.normal(size=3000) < 2 + score
    for order in (
        np.argsort(score),
        np.argsort(correct),
        np.argsort(score + rng.normal(size=3000)),
    ):
        assert Gate().fit(score[order], correct[order]).certificate_.rows == 3000
    spells = score[:100].repeat(30) + 1e-3 * rng.normal(size=3000)
    assert Gate().fit(spells, correct[:100].repeat(30)).certificate_.rows < 100


def answers_in_runs(rng, names, spells=0):
    """Forty rows of each class. Classes differ in difficulty, and `spells` adds a memory."""
    truth = np.repeat(names, 40)
    ease = rng.normal(size=len(names))[
        np.unique(truth, return_inverse=True)[1]
    ] + spells * rng.normal(size=len(names) * 4).repeat(10)
    score = expit(2 + 1.3 * ease + rng.normal(size=len(truth)))
    said = np.where(rng.random(len(truth)) < score, truth, rng.permutation(truth))
    return {"m": (said.tolist(), score)}, truth


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "names",
    [
        np.arange(150),
        np.arange(150)[::-1],
        np.tile(np.arange(150), 2),
        [f"class {number}" for number in range(150)],
        sorted(f"class {number}" for number in range(150)),
    ],
    ids=["rising", "falling", "two parts", "numbered", "alphabetical"],
)
def test_answers_of_many_classes_may_be_sorted_by_class(rng, names):
    certificate = ModelReference().certify(*answers_in_runs(rng, names)).certificate_
    assert (certificate.rows, certificate.log_rows) == (40 * len(names), 0)


@pytest.mark.filterwarnings("ignore")
def test_episodes_of_many_classes_and_spells_within_them_are_still_a_log(rng):
    episodes = answers_in_runs(rng, rng.permutation(1000)[:150])
    for outputs, truth in (episodes, answers_in_runs(rng, np.arange(150), spells=2)):
        assert ModelReference().certify(outputs, truth).certificate_.rows < 1000


@pytest.mark.filterwarnings("ignore")
def test_a_table_that_is_sorted_by_a_measurement_is_no_log_but_one_with_an_odometer_is(rng):
    def draw():
        size = np.sort(rng.normal(size=400))
        return np.c_[size, rng.normal(size=(400, 2))], size > 0

    model = MultiViewClassifier(head="kernel", random_state=0).fit(*draw())
    x, y = draw()
    assert model.certify(x, y).certificate_.rows == 400
    x[:, 1:] = rng.normal(size=(40, 2)).repeat(10, axis=0)
    assert model.certify(x, y).certificate_.rows < 100
