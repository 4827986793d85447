"""Models that give only an answer, with or without its log probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.checks import RowError, as_labels, listed
from demur._core.frames import cells_of, column_names, index_of, is_frame, take_columns
from demur._core.spelling import MISSING_NUMBERS, as_text, folded, is_number, meaning

_ANSWER, _LOG_PROBABILITY = "answer", "logprob"
_AROUND_AN_ANSWER = " .:()[]*\"'"
_ROUNDING = 1e-3


def answer_columns(names: Sequence[str]) -> dict[str, list[int]]:
    """Return where each model's MODEL_answer column is, and then its MODEL_logprob if any."""
    position = {folded(name): at for at, name in enumerate(names)}
    found = {}
    for at, name in enumerate(names):
        if folded(name).endswith(_ANSWER) and folded(name)[: -len(_ANSWER)][-1:] in "_.- ":
            prefix = name.strip()[: -len(_ANSWER)]
            other = position.get(folded(prefix + _LOG_PROBABILITY))
            found[prefix[:-1]] = [at] if other is None else [at, other]
    return found


def models_in_table(table: Any) -> dict[str, Any]:
    columns = answer_columns(column_names(table) or [])
    return {name: take_columns(table, np.array(at)) for name, at in columns.items() if name}


@dataclass(frozen=True)
class AnswerKey:
    """Reads answers as the positions of classes. "b", " B." and "(B)" are all B."""

    classes: Sequence[Any]

    def codes(self, cells: Labels, place: str = "") -> Floats:
        exact = {as_text(label): code for code, label in enumerate(self.classes)}
        loose = {meaning(text): code for text, code in exact.items()}
        texts = [as_text(cell) for cell in cells]
        code_of = {
            text: exact.get(text, loose.get(meaning(text.strip(_AROUND_AN_ANSWER)), np.nan))
            for text in set(texts)
        }
        return np.array([code_of[text] for text in texts], dtype=float)


@dataclass(frozen=True)
class Answers:
    cells: Labels
    log_probability: Floats | None = None

    @classmethod
    def of(cls, part: Any, classes: Labels | None) -> "Answers | None":
        """Return the answers that a model's output holds, or None if it holds numbers."""
        if isinstance(part, Answers):
            return part
        if is_frame(part):
            found = list(answer_columns(column_names(part) or []).values())
            if len(found) != 1:
                return None
            return cls(*(cells_of(part, at) for at in found[0]))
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
        codes, n_classes = AnswerKey(classes.tolist()).codes(self.cells), len(classes)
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
        if (positive := given > _ROUNDING).any():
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
