"""Say which columns of a log `demur review` and `demur reference` took for what."""

from collections.abc import Sequence
from typing import Any

from demur._cli.console import Summary
from demur._core.checks import listed
from demur._data.answer_columns import TOP_TOKENS
from demur._data.identifiers import NAMED_AS_ID
from demur._files.dataset import column_names
from demur._files.output_study import OutputStudy

_INDEX = "(the index)"


def say_log_columns(
    summary: Summary, study: OutputStudy, main: str | None = None, shown: Sequence[str] = ()
) -> None:
    models = study.dataset.picks
    main = main or next(iter(models))
    taken: dict[str, Any] = {"id": _column_for("id", study)}
    taken |= _answer_and_confidence(study, main)
    taken["truth"] = _column_for("label", study)
    taken["references"] = [name for name in models if name != main]
    taken["shown"] = list(shown)
    parts = (f"{role} {_spelt(names)}" for role, names in taken.items())
    summary.say(f"Columns taken: {'; '.join(parts)}.", columns=taken)
    columns = study.dataset.sheets[0].table.columns
    like_ids = [name for name in columns if NAMED_AS_ID.fullmatch(name.lower())]
    if taken["id"] is None and like_ids:
        summary.say(
            f"So results and labels go by row numbers. If {like_ids[0]!r} names the rows, start "
            f"again with --id {like_ids[0]}."
        )

    if taken["confidence"] is None and study.probability_columns:
        summary.say(
            "So the answers have no score, and few rows may be accepted. To score them by the "
            f"probabilities, give --ignore {taken['answer']} in place of --prediction."
        )

    answers = [names[0] for names in (study.source.answers or {}).values()]
    n_files = len({pick.sheet for pick in models.values() if pick})
    if len(answers) > n_files:
        summary.say(
            f"The columns {listed(answers)} are taken as models that answer one question, and "
            f"only the answers of {main!r} are decided. If they are different fields, give one "
            'row for each field: see "Each field of an extraction" in docs/review.md.'
        )


def _column_for(role: str, study: OutputStudy) -> str | None:
    for sheet in study.dataset.sheets:
        if (column := sheet.roles.get(role)) is not None:
            return _INDEX if column in sheet.table.nameless else sheet.table.columns[column]
    return None


def _answer_and_confidence(study: OutputStudy, main: str) -> dict[str, Any]:
    """Return the main model's columns. Probabilities, or a list of scores, give both."""
    if not study.source.answers:
        pick = study.dataset.picks[main]
        assert pick is not None
        names = column_names(study.dataset.sheets, pick) or [str(at + 1) for at in pick.columns]
        return {"answer": names, "confidence": names}
    answer, *scores = study.source.answers[main]
    given = study.outputs()[main]
    if given.scale == TOP_TOKENS and given.scores is None:
        return {"answer": answer, "confidence": answer}
    return {"answer": answer, "confidence": next(iter(scores), None)}


def _spelt(names: str | list[str] | None) -> str:
    if not names:
        return "none"
    return listed(names) if isinstance(names, list) else names if names == _INDEX else repr(names)
