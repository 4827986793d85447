"""The words by which people and labelling tools say that a model's answer is right or wrong."""

from demur._core.spelling import answer_key

_APPROVALS = "accept accepted approve approved agree confirm confirmed correct right ok valid 👍 ✓"
_OBJECTIONS = "reject rejected ignore disagree incorrect wrong invalid nok 👎 ✗"
_VERDICTS = dict.fromkeys(_APPROVALS.split(), True) | dict.fromkeys(_OBJECTIONS.split(), False)
# These are verdicts only in a column that asks for one.
_YES_OR_NO = dict.fromkeys(["yes", "y", "true", "1"], True) | dict.fromkeys(
    ["no", "n", "false", "0"], False
)


def is_verdict(text: str) -> bool:
    return answer_key(text) in _VERDICTS


def verdict_of(text: str, may_be_yes_or_no: bool) -> bool | None:
    """Return whether a cell approves of an answer, or None if it is no verdict."""
    word = answer_key(text)
    return _VERDICTS.get(word, _YES_OR_NO.get(word) if may_be_yes_or_no else None)
