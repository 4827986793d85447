"""The demo's last part: the data drifts, and a frozen gate is replayed beside adaptive ones."""

from pathlib import Path

import numpy as np

from demur import MultiViewClassifier
from demur._cli.console import Summary
from demur._cli.predicting import say_replay
from demur._core.arrays import Floats, Ints
from demur._core.spelling import texts_of
from demur._gate.estimator import read_for
from demur._report.stream_pages import write_replay
from demur._stream.options import Options
from demur._workflows.for_model import Stage
from demur._workflows.replaying import History, replay

_VIEWS, _FIRST_NEW_DIGIT, _CALM_ROWS = ("fourier", "karhunen", "zernike"), 8, 400
_BOUND, _AUDIT, _REFIT_EVERY = 0.05, 0.25, 300


def show_drift(
    summary: Summary, page: Path, views: dict[str, Floats], y: Ints, stage: Stage
) -> None:
    rng, is_new = np.random.default_rng(0), y >= _FIRST_NEW_DIGIT
    train, held, calm, rest = np.split(
        rng.permutation(np.flatnonzero(~is_new)), [300, 550, 550 + _CALM_ROWS]
    )
    stream = np.r_[calm, rng.permutation(np.r_[rest, np.flatnonzero(is_new)])]
    training, certifying, X = (
        {name: views[name][rows] for name in _VIEWS} for rows in (train, held, stream)
    )
    model = MultiViewClassifier(head="kernel", random_state=0).fit(training, y[train])
    model.certify(certifying, y[held], max_error=_BOUND)
    history = History(read_for(model, X)[1], texts_of(y[stream]))
    runs = replay(model, history, Options(_AUDIT, True, None, _REFIT_EVERY, random_state=0), stage)
    write_replay(page, runs, history.batch, history.lag)
    summary.say(
        f"4. A made-up drift: a model knows only the digits 0 to 7, and after row {_CALM_ROWS} of "
        f"{len(stream):,}, 8s and 9s come too. The bound is {_BOUND:.0%}. People label what is "
        f"referred, and at least {_AUDIT:.0%} of the rest."
    )
    say_replay(summary, runs)
