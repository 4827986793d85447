"""The demo's first part: a fault midway through a stream, for demur and for two rivals."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import Pipeline

from demur import Gate, Monitor, MultiViewClassifier, faults
from demur._cli.console import Summary
from demur._core.arrays import Floats, Ints, log_odds
from demur._gate.tally import Outcomes
from demur._reference.confidence import safe_log
from demur._stream.deciding import decide
from demur._stream.monitor import stream_of
from demur._stream.quarantine import told_events

Views = dict[str, Floats]
_VIEW, _COLUMNS, _START = "profile", range(0, 216, 6), 200


def tell_story(
    summary: Summary,
    model: MultiViewClassifier,
    linear: Pipeline,
    views: Views,
    y: Ints,
    split: tuple[Ints, Ints, Ints],
) -> Views:
    """Return the new rows, with their fault."""
    (train, held, new), table = split, np.hstack(list(views.values()))
    fresh, bound = {name: x[new] for name, x in views.items()}, model.certificate_.bound
    assert bound is not None
    worn: Views = faults.inject(fresh, "units", views=[_VIEW], columns=_COLUMNS, start=_START)[0]
    monitor = Monitor(model)
    outcomes = {"demur": Outcomes.of(decide(stream_of(monitor), worn), y[new])}
    # The rivals get the same rows, and a gate of their own with the same bound.
    trees = ExtraTreesClassifier(300, n_jobs=-1, random_state=0).fit(table[train], y[train])
    for name, rival in (("logistic regression", linear), ("extra trees", trees)):
        known, later = (
            rival.predict_proba(x) for x in (table[held], np.hstack(list(worn.values())))
        )
        scores = [log_odds(safe_log(chances), chances.argmax(axis=1)) for chances in (known, later)]
        gate = Gate(max_error=bound).fit(scores[0], known.argmax(axis=1) == y[held])
        outcomes[name] = Outcomes(later.argmax(axis=1) == y[new], gate.accept(scores[1]))
    found = {
        name: {"before": seen.summary(slice(_START)), "after": seen.summary(slice(_START, None))}
        for name, seen in outcomes.items()
    }
    events = told_events(monitor.events_)
    summary.say(
        f"1. From row {_START + 1} on, {len(_COLUMNS)} columns of the {_VIEW} view come in other "
        "units. demur is not told, and says:\n" + "\n".join(f"   {line}" for line in events),
        quarantined=monitor.quarantined_,
    )
    rows = [
        [name]
        + [
            text
            for part in parts.values()
            for text in (f"{part['accepted'] / part['rows']:.1%}", f"{part['risk'] or 0:.1%}")
        ]
        for name, parts in found.items()
    ]
    header = [
        f"gated at {bound:.0%} error",
        "before:\naccepted",
        "wrong",
        "after:\naccepted",
        "wrong",
    ]
    summary.table(header, rows, stream=found)
    return worn
