"""Models that give only an answer, with or without its log probability."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.checks import RowError, as_labels, listed
from demur._core.frames import cells_of, column_names, index_of, is_frame, take_columns
from demur._core.spelling import MISSING_NUMBERS, as_text, folded, is_number, matched

_LOG_PROBABILITY = "logprob"
_CONFIDENCE = "confidence"
# But for "answer", these are also what true labels are called, so they need a confidence beside.
_ANSWER = re.compile(r"(|.*[_.\- ])(answer|label|prediction|predicted|pred)", re.IGNORECASE)
_AROUND_AN_ANSWER = " .,:;!?()[]{}<>*_`\"'\u201c\u201d\u2018\u2019\u3002"
_ROUNDING = 1e-3


def answer_columns(names: Sequence[str]) -> dict[str, list[int]]:
    """Return where each model's MODEL_answer is, and then its MODEL_logprob or MODEL_confidence."""
    position = {folded(name): at for at, name in enumerate(names)}
    columns = {}
    matches = [
        (at, answer_match)
        for at, name in enumerate(names)
        if (answer_match := _ANSWER.fullmatch(name.strip()))
    ]
    for at, match in sorted(
        matches, key=lambda pair: folded(pair[1][2]) != "label"
    ):  # the last wins
        sureness = (
            position.get(folded(match[1] + word)) for word in (_LOG_PROBABILITY, _CONFIDENCE)
        )
        others = [place for place in sureness if place is not None][:1]
        if others or folded(match[2]) == "answer":
            columns[match[1][:-1]] = [at, *others]
    return dict(sorted(columns.items(), key=lambda pair: pair[1]))


def models_in_table(table: Any) -> dict[str, Any]:
    columns = answer_columns(column_names(table) or [])
    if len(columns) > 1:  # a bare "answer" beside the models' is the true one
        columns.pop("", None)
    return {name or "main": take_columns(table, np.array(at)) for name, at in columns.items()}


@dataclass(frozen=True)
class AnswerKey:
    """Reads answers as the positions of classes. "b", " B." and "(B)" are all B."""

    classes: Sequence[Any]

    def codes(self, cells: Labels, place: str = "") -> Floats:
        texts = list(map(as_text, cells))
        names = list(map(as_text, self.classes))
        bare = {text: text.strip(_AROUND_AN_ANSWER) for text in set(texts)}
        places = matched([*bare, *bare.values()], names)
        code_of = {text: places.get(text, places.get(bare[text], np.nan)) for text in bare}
        strange = [
            t[:40]
            for t, code in code_of.items()
            if code != code and folded(t) not in MISSING_NUMBERS
        ]
        if strange and place:
            warnings.warn(
                f"{place}: an answer that is no class counts as absent, such as {min(strange)!r}.",
                stacklevel=1,
            )
        return np.array([code_of[text] for text in texts], dtype=float)


@dataclass(frozen=True)
class Answers:
    cells: Labels
    log_probability: Floats | None = None
    is_logarithm: bool = True  # or else a plain confidence

    @classmethod
    def named(cls, cells: Labels, column: str, sureness: Floats) -> "Answers":
        return cls(cells, sureness, not folded(column).endswith(_CONFIDENCE))

    @classmethod
    def of(cls, part: Any, classes: Labels | None) -> "Answers | None":
        """Return the answers that a model's output holds, or None if it holds numbers."""
        if isinstance(part, Answers):
            return part
        if is_frame(part):
            models = list(answer_columns(column_names(part) or []).values())
            if len(models) != 1:
                return None
            said, *sureness = (cells_of(part, at) for at in models[0])
            return (
                cls.named(said, (column_names(part) or [])[models[0][-1]], *sureness)
                if sureness
                else cls(said)
            )
        if isinstance(part, tuple) and len(part) == 2 and np.ndim(part[0]) == 1:
            if index_of(part[1]) is not None and index_of(part[0]) is not None:
                part = part[0], part[1].reindex(part[0].index)
            first, second = map(as_labels, part)
            return cls(first, second) if _are_answers(first, classes) else None
        if len(getattr(part, "shape", ())) > 1 and getattr(part, "dtype", None) != np.dtype(object):
            return None
        try:
            cells = as_labels(part)
        except ValueError:  # ragged, which reading it as numbers will say
            return None
        if cells.ndim == 2 and cells.shape[1] == 2 and _are_answers(cells[:, 0], None):
            return cls(cells[:, 0], cells[:, 1])
        return cls(cells) if cells.ndim == 1 and _are_answers(cells, classes) else None

    def like_calibration(self, name: str, graded: bool | None) -> "Answers":
        """`graded` says whether calibration rows had more than bare answers, if that is known."""
        logs = None if self.log_probability is None else self._checked_logs(name)
        if graded is None:
            graded = logs is not None and not np.isnan(logs).all()
        if graded and logs is None:
            raise ValueError(
                f"model {name} was certified with log probabilities, and an answer without one "
                "would count as certain. Give it, or certify on answers alone."
            )
        return Answers(self.cells, logs if graded else None)

    def probabilities(self, name: str, classes: Labels) -> Floats:
        """Spread what the answer leaves over the other classes. An abstention is all NaN."""
        codes = AnswerKey(classes.tolist()).codes(self.cells)
        n_classes = len(classes)
        rest = np.zeros(len(codes))
        if self.log_probability is not None:
            logs = self.log_probability
            # The answer stays the likeliest class, also where no log probability came with it.
            rest = np.fmin(-np.expm1(np.minimum(logs, 0)), 0.99 * (n_classes - 1) / n_classes)
        chosen = codes[:, None] == np.arange(n_classes)
        spread = np.where(chosen, 1 - rest[:, None], rest[:, None] / (n_classes - 1))
        return np.where(np.isnan(codes)[:, None], np.nan, spread)

    def check_some_class(self, name: str, classes: Labels) -> None:
        if np.isnan(AnswerKey(classes.tolist()).codes(self.cells)).all():
            raise RowError(
                f"model {name}",
                0,
                f"its answer is not one of the classes "
                f"{listed(classes.tolist())}, and nor is any other of its answers.",
            )

    def _checked_logs(self, name: str) -> Floats:
        given = np.asarray(self.log_probability)
        if given.shape != self.cells.shape:
            raise ValueError(f"model {name} needs one log probability for each of its answers.")
        if given.dtype.kind not in "fiu":
            texts = [as_text(cell) for cell in given]
            for row, text in enumerate(texts):
                if not is_number(text) and folded(text) not in MISSING_NUMBERS:
                    raise RowError(f"model {name}", row, f"{text[:40]!r} is no log probability.")
            given = np.array([float(text) if is_number(text) else np.nan for text in texts])
        if not self.is_logarithm:
            outside = np.abs(given - 0.5) > 0.5 + _ROUNDING
            if outside.any():
                cause = f"the confidence {given[outside.argmax()]:g} is not between 0 and 1."
                raise RowError(f"model {name}", int(outside.argmax()), cause)
            return np.asarray(np.log(np.clip(given.astype(float), 1e-300, 1)))
        positive = given > _ROUNDING
        if positive.any():
            cause = f"the log probability {given[positive.argmax()]:g} is above 0. Give its log."
            raise RowError(f"model {name}", int(positive.argmax()), cause)
        return given.astype(float)


def _are_answers(cells: Labels, classes: Labels | None) -> bool:
    if cells.dtype.kind in "iu":  # 0 and 1 are also a binary model's probabilities
        return (
            classes is not None
            and classes.tolist() != [0, 1]
            and (len(classes) > 2 or not np.isin(cells, (0, 1)).all())
        )
    if cells.dtype.kind not in "OU":
        return False
    texts = {cell for cell in cells.tolist() if isinstance(cell, str)}
    return any(not is_number(text) or text.strip().isdecimal() for text in texts)
