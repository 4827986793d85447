"""The adaptive bound: exactly on short streams, against opponents, and broken on purpose."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from demur import AdaptiveGate, ModelReference, Monitor
from demur._stream import adaptive, held_rows
from demur._stream.adaptive import AdaptivePolicy, Balance
from demur._stream.repeated_ids import arrivals_of
from demur._stream.state import StreamState
from tests.samples import model_probabilities

pytestmark = pytest.mark.filterwarnings("ignore")
SURE = np.tile([0.997, 0.001, 0.001, 0.001], (3, 50, 1))


@pytest.fixture(autouse=True)
def _reckless_steering(monkeypatch):
    """The theorem must hold for the worst steering, which wants every row."""
    admit = Balance.admit
    monkeypatch.setattr(Balance, "admit", lambda self, _: admit(self, True))


def martingale_by_enumeration(monkeypatch, tmp_path):
    bound, audit, level, n_rows = 0.05, 0.8, 0.3, 8
    tilt, mean, breached, total = -math.log(1 - audit / 4), 0, 0, 0
    coins = []
    monkeypatch.setattr(Balance, "coin", lambda _: 0.0 if coins[-1] else 1.0)
    for path in itertools.product((False, True), repeat=n_rows):
        gate, weight, wrong, is_breached = AdaptiveGate(bound, audit, level), 1.0, 0, False
        balance, charges, late, known_right = 6 / audit, 0.0, [], 0
        for row, marked in enumerate(path):
            coins.append(marked)
            is_wrong, is_open = row == 0 or not path[row - 1] or row % 2, balance > 4
            chance = min(max(4 / balance, audit), 1) if is_open else 0
            decision, balance = gate.decide([0.0]), balance + bound
            weight *= chance if marked else 1 - chance
            if not weight:
                break
            assert (decision.accepted[0], decision.audited[0]) == (is_open, marked)
            wrong += is_open and is_wrong
            if marked:
                charge = -math.log(1 - (1 - math.exp(-tilt)) / chance) / tilt * is_wrong
                charges, late = charges + charge, [*late, (row + 1, not is_wrong, charge)]
            while late and (late[0][0] < row - 1 or row == n_rows - 1):
                name, correct, charge = late.pop(0)
                gate.update([name], [correct])
                balance -= charge
                known_right += correct
            is_breached |= wrong > gate.most_wrong_
        if weight:
            assert gate._policy.balance.charges == pytest.approx(charges)
            assert gate.most_wrong_ == pytest.approx(
                min(charges - math.log(1 - level) / tilt, gate.accepted_ - known_right)
            )
        mean += weight * math.exp(tilt * (wrong - charges))
        breached, total = breached + weight * is_breached, total + weight
    assert (total, mean) == pytest.approx((1, 1))
    assert 0 < breached <= 1 - level


def opponent_with_a_gate_like_ours(monkeypatch, tmp_path):
    gate, twin, wrong = AdaptiveGate(confidence_level=1 - 1e-9), AdaptiveGate(), 0
    for _ in range(40):
        correct, decision = twin.decide(np.zeros(50)).audited, gate.decide(np.zeros(50))
        wrong += (decision.accepted & ~correct).sum()
        for own in (gate, twin):
            own.update(decision.id[decision.audited], correct[decision.audited])
    assert wrong <= gate.most_wrong_


def opponent_who_holds_back_the_wrong_labels(monkeypatch, tmp_path):
    gate = AdaptiveGate(random_state=0, max_waiting=100)
    decision = gate.decide(np.zeros(3000))
    assert set(decision.why_referred[1500:]) == {"labels overdue"}
    assert decision.accepted.sum() <= gate.most_wrong_


def opponent_with_one_large_file(monkeypatch, tmp_path):
    gate = AdaptiveGate(random_state=0)
    wrong = gate.decide(np.zeros(5000)).accepted.sum()
    assert wrong <= 0.05 * gate.accepted_ + gate.whole_allowance_


def opponent_who_sends_held_rows_again(monkeypatch, tmp_path):
    monitor = Monitor(gate_of(0), adapt=True, random_state=0)
    X = np.tile(SURE, (1, 60, 1))
    for _ in range(6):
        result = monitor.assess(X, np.arange(3000))
    facts = monitor.status()["adaptive"]
    assert result.accepted.sum() == facts["accepted"] <= facts["whole_allowance"]


def always_wrong(next_monitor):
    wrong = 0
    for _ in range(14):
        result = (monitor := next_monitor()).assess(SURE)
        wrong += result.accepted.sum()
        monitor.update(result.id[result.audited], np.ones(result.audited.sum()))
    facts = monitor.status()["adaptive"]
    assert wrong == facts["accepted"] <= 0.05 * 700 + facts["allowance"] + 50
    assert facts["closed_rows"] > 0


def gate_of(seed):
    return ModelReference().certify(*model_probabilities(400, seed=seed), max_error=0.05)


def swaps(monkeypatch, tmp_path):
    models, monitor = (
        itertools.cycle([gate_of(1), gate_of(0)]),
        Monitor(gate_of(0), adapt=True, random_state=0),
    )
    always_wrong(lambda: monitor.swap(next(models)))


def restarts(monkeypatch, tmp_path):
    model = gate_of(0)
    always_wrong(lambda: Monitor(model, adapt=True, state=tmp_path / "s", random_state=0))


def opponent_who_asks_again(monkeypatch, tmp_path):
    monitor = Monitor(gate_of(0), adapt=True, audit=0.5, random_state=0)
    first, second = (monitor.assess(SURE, np.arange(50)).audited for _ in range(2))
    assert first.any()
    assert (first == second).all()


def known_coin(monkeypatch):
    monkeypatch.setattr(adaptive, "secret_from", lambda random_state: "00" * 16)


def chance_after_the_outcome(monkeypatch):
    settle = Balance.charge_audit

    def at_todays_chance(self, chance, *outcomes):
        settle(self, self.chance, *outcomes)

    monkeypatch.setattr(Balance, "charge_audit", at_todays_chance)


def waiting_audits_ignored(monkeypatch):
    monkeypatch.setattr(Balance, "most_wrong", property(lambda self: self.charges + self._margin))


def never_holding(monkeypatch):
    monkeypatch.setattr(AdaptivePolicy, "is_holding", False)


def released_on_a_fresh_balance(monkeypatch):
    def careless(progress, *more):
        progress.policy.balance.waiting = 0
        return held_rows.decide_held_rows(progress, *more)

    monkeypatch.setattr("demur._stream.deciding.decide_held_rows", careless)


def reset_by_a_swap(monkeypatch):
    def head_start(self, *_):
        self.balance = replace(self.balance, charges=0.0)

    monkeypatch.setattr(AdaptivePolicy, "head_start", head_start)


def reset_by_a_restart(monkeypatch):
    loaded = StreamState.load

    def forgetful(*arguments):
        state = loaded(*arguments)
        state.progress.policy.balance.charges = 0.0
        return state

    monkeypatch.setattr(StreamState, "load", forgetful)


def ids_forgotten(monkeypatch):
    def forgetful(ledger, names, *more):
        return arrivals_of(ledger, [f"{name}?" for name in names], *more)

    monkeypatch.setattr("demur._stream.deciding.arrivals_of", forgetful)


CAUGHT = {
    martingale_by_enumeration: chance_after_the_outcome,
    opponent_with_a_gate_like_ours: known_coin,
    opponent_who_holds_back_the_wrong_labels: waiting_audits_ignored,
    opponent_with_one_large_file: never_holding,
    opponent_who_sends_held_rows_again: released_on_a_fresh_balance,
    swaps: reset_by_a_swap,
    restarts: reset_by_a_restart,
    opponent_who_asks_again: ids_forgotten,
}


@pytest.mark.parametrize("check", CAUGHT)
def test_the_bound_holds(check, monkeypatch, tmp_path):
    check(monkeypatch, tmp_path)


@pytest.mark.parametrize(("check", "fault"), CAUGHT.items())
def test_a_fault_made_on_purpose_fails_its_check(check, fault, monkeypatch, tmp_path):
    fault(monkeypatch)
    with pytest.raises(AssertionError):
        check(monkeypatch, tmp_path)


@pytest.mark.parametrize("lag", [0, 5])
def test_an_opponent_who_sees_every_past_mark_rarely_beats_it(lag):
    """It errs while few of its errors have been caught, and lies low otherwise."""
    overdrawn = misstated = 0
    for run in range(60):
        gate, rng = AdaptiveGate(0.05, 0.3, 0.7, random_state=run), np.random.default_rng(run)
        wrong, caught, pending, taken, over, above = 0, 0, [], [], False, False
        for _ in range(60):
            correct = rng.random(10) > (0.9 if caught <= 0.3 * wrong else 0.2)
            decision = gate.decide(np.zeros(10))
            wrong += (decision.accepted & ~correct).sum()
            caught += (decision.audited & ~correct).sum()
            pending.append((decision.id[decision.audited], correct[decision.audited]))
            taken.append(decision.accepted.sum())
            if taken[-1]:
                unchecked = sum(taken[-1 - lag :])
            if len(pending) > lag:
                gate.update(*pending.pop(0))
            over |= (
                wrong > 0.05 * (gate.accepted_ + gate.closed_rows_) + gate.allowance_ + unchecked
            )
            above |= wrong > gate.most_wrong_
        overdrawn, misstated = overdrawn + over, misstated + above
    assert overdrawn <= misstated <= binom.ppf(0.99, 60, 0.3)
    assert misstated > 0  # so the opponent comes near enough for this to be a test
