"""Which columns of a log hold a model's answers, and which say how sure it was."""

import re
from collections import defaultdict
from collections.abc import Sequence

from demur._core.checks import listed
from demur._core.spelling import folded

LONE_MODEL = "main"  # the name of a model whose columns have no prefix
TOP_TOKENS = "top_logprobs"
# But for "answer", these are also what true labels are called, so they need a score beside them.
_ANSWER = re.compile(r"(|.*[_.\- ])(answer|label|prediction|predicted|predict|pred)")
_PLAIN_SCORES = ("logprob", "confidence")  # which can mean nothing else
_OTHER_SCORES = ("score", "probability", "proba", "prob")
_LONGEST_NAME = 200


def is_plain_score(name: str) -> bool:
    return folded(name).endswith((*_PLAIN_SCORES, TOP_TOKENS))


def answer_columns(
    names: Sequence[str], prediction: str | None = None, confidence: str | None = None
) -> dict[str, list[int]]:
    """Return, by the prefix of each model's columns, where its answer is and then its score.

    `prediction` and `confidence` name the columns of a lone model.
    """
    position = {folded(name): at for at, name in enumerate(names) if len(name) <= _LONGEST_NAME}
    by_prefix = defaultdict(list)
    for name, at in position.items():
        if match := _ANSWER.fullmatch(name):
            by_prefix[match[1]].append(at)
    if prediction or confidence:
        return _as_named(names, position, by_prefix, prediction, confidence)

    for name in position:
        if name.endswith(TOP_TOKENS):
            by_prefix.setdefault(name.removesuffix(TOP_TOKENS), [])
    models = {}
    for prefix, answers in by_prefix.items():
        scores = _scores(position, prefix)
        if not scores:
            answers = [at for at in answers if folded(names[at]).endswith("answer")]
        if columns := _columns(names, answers, scores):
            models[names[columns[0]].strip()[: max(len(prefix) - 1, 0)]] = columns
    # Such as predicted_label, with confidence beside it.
    predicted = [at for name, at in position.items() if is_prediction(name)]
    has_score = any(len(columns) > 1 for name, columns in models.items() if name)
    if predicted and not has_score and (scores := _scores(position, "")):
        return {"": _columns(names, predicted, scores)}
    return dict(sorted(models.items(), key=lambda model: model[1]))


def is_prediction(name: str) -> bool:
    return bool(
        re.fullmatch(r"(y_)?pred(ict|icted|iction)?([_.\- ](label|class|answer))?", folded(name))
    )


def _scores(position: dict[str, int], prefix: str) -> list[int]:
    for word in (*_PLAIN_SCORES, TOP_TOKENS):
        if prefix + word in position:
            return [position[prefix + word]]
    return [position[prefix + word] for word in _OTHER_SCORES if prefix + word in position]


def _columns(names: Sequence[str], answers: list[int], scores: list[int]) -> list[int]:
    if len(answers) > 1:  # then "label" is the true one
        answers = [at for at in answers if not folded(names[at]).endswith("label")] or answers
    for rivals, role, option in (
        (answers, "what the model said", "prediction"),
        (scores, "how sure it was", "confidence"),
    ):
        if len(rivals) > 1:
            raise ValueError(
                f"Each of the columns {listed([names[at] for at in rivals])} could be {role}. "
                f"Name one with {option}= (--{option})."
            )
    return answers + scores


def _as_named(
    names: Sequence[str],
    position: dict[str, int],
    by_prefix: dict[str, list[int]],
    prediction: str | None,
    confidence: str | None,
) -> dict[str, list[int]]:
    if any(name and folded(name) not in position for name in (prediction, confidence)):
        return {}
    answers = [at for group in by_prefix.values() for at in group]
    if prediction:
        answers = [position[folded(prediction)]]
    scores = _scores(position, "")
    if confidence:
        scores = [position[folded(confidence)]]
    elif prediction:
        scores = _scores(position, f"{folded(prediction)}_") or scores
    if not answers:
        return {"": scores} if folded(confidence or "").endswith(TOP_TOKENS) else {}
    return {"": _columns(names, answers, scores)}
