import itertools

import numpy as np
import pytest
from scipy.stats import binom

from demur import Audit, load, save


def slow_alarm(wrong, bound, delta):
    """Return the first label at which the mixture over rivals and starts reaches 1 / delta."""
    odds = bound / (1 - bound) * np.array([1.2, 1.7, 2.8, 7.0])
    rivals = odds / (1 + odds)
    unspent = [1, *(0.5 / (1 + t / 500) for t in range(1, len(wrong) + 1))]
    for end in range(1, len(wrong) + 1):
        total = unspent[end]
        for start in range(end):
            errors = sum(wrong[start:end])
            ratios = (rivals / bound) ** errors * ((1 - rivals) / (1 - bound)) ** (
                end - start - errors
            )
            total += (unspent[start] - unspent[start + 1]) * ratios @ [0.1, 0.4, 0.35, 0.15]
        if total >= 1 / delta:
            return end
    return None


@pytest.mark.parametrize("seed", range(6))
def test_alarm_equals_the_slow_reference_however_labels_come(seed):
    rng = np.random.default_rng(seed)
    wrong = rng.random(120) < np.where(np.arange(120) < 15 * seed, 0.05, 0.4)
    one_by_one, at_once = Audit(0.1), Audit(0.1).update(~wrong)
    states = [one_by_one.update(not error).broken_ for error in wrong]
    assert (states.index(True) + 1 if any(states) else None) == slow_alarm(
        wrong.tolist(), 0.1, 0.05
    )
    assert (at_once.broken_, at_once.since_) == (one_by_one.broken_, one_by_one.since_)


def test_chance_of_a_false_alarm_or_interval_by_enumeration():
    alarms = outside = 0
    for wrong in itertools.product((False, True), repeat=9):
        audit, chance = Audit(0.3, 0.7), 0.3 ** sum(wrong) * 0.7 ** (9 - sum(wrong))
        intervals = [audit.update(not error).interval_ for error in wrong]
        alarms += chance * audit.broken_
        outside += chance * any(not low <= 0.3 <= high for low, high in intervals)
    assert 0.05 < alarms <= 0.3
    assert 0 < outside <= 0.3


def test_false_alarms_are_rare_and_a_late_failure_is_caught(rng):
    sound = [Audit(0.05, 0.8).update(rng.random(5000) > 0.05).broken_ for _ in range(200)]
    assert sum(sound) <= binom.ppf(0.999, 200, 0.2)
    audit = Audit(0.05).update(rng.random(20_000) > 0.03)
    assert not audit.broken_
    assert audit.interval_[0] < 0.03 < audit.interval_[1] < 0.04
    assert audit.update(rng.random(600) > 0.15).broken_
    assert abs(audit.since_ - 20_000) < 150


def test_saved_audit_carries_on_and_bad_labels_change_nothing(tmp_path):
    save(audit := Audit(0.05).update([True] * 50 + [False] * 3), tmp_path / "a")
    with pytest.raises(ValueError, match="must be True or False"):
        audit.update([True, 2])
    first, second = (own.update([False] * 9) for own in (audit, load(tmp_path / "a")))
    assert (first.labels_, first.since_, first.interval_) == (62, 51, second.interval_)
