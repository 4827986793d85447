"""A model's answers with their scores, in the forms in which people and providers give them."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Labels, Mask, safe_log
from demur._core.checks import RowError, as_labels, listed
from demur._core.frames import cells_of, column_names, index_of, is_frame, take_columns
from demur._core.labels import named_codes
from demur._core.spelling import (
    MISSING_NUMBERS,
    answer_key,
    as_text,
    folded,
    is_missing,
    is_number,
    matched_answers,
    texts_of,
)
from demur._core.strict_json import parsed_cell
from demur._data.answer_columns import LONE_MODEL, TOP_TOKENS, answer_columns, is_plain_score
from demur._data.tokens import (
    MOST_MASS,
    are_positions,
    begun_by,
    has_alternatives,
    is_token,
    joined_text,
    refuse_impossible_alternatives,
    without_space_mark,
)

# The scales of a model's scores. A model remembers them, and an exported column is named so.
LOG_PROBABILITY = "logprob"
PROBABILITY = "confidence"
ANY_SCORE = "score"
NO_SCORE = "bare"

PAST_RANGE = 1e-3  # how far rounding may take a probability past 0 or 1
_UNNAMED_PAIR = "pair"  # of answers and numbers, which are log probabilities if they can be


def models_in_table(table: Any, prediction: str | None, confidence: str | None) -> dict[str, Any]:
    columns = answer_columns(column_names(table) or [], prediction, confidence)
    if len(columns) > 1:  # a bare "answer" beside the models' is the true one
        columns.pop("", None)
    return {name or LONE_MODEL: take_columns(table, np.array(at)) for name, at in columns.items()}


@dataclass(frozen=True)
class Answers:
    cells: Labels
    scores: Labels | None = None
    scale: str | None = None  # if the scores' name or form tells it
    doubtful_column: str | None = None  # of scores, whose name leaves open what they are of
    beside: Mapping[str, Floats] = field(default_factory=dict)  # a file's probability columns

    @classmethod
    def of(
        cls,
        part: Any,
        classes: Labels | None,
        prediction: str | None = None,
        confidence: str | None = None,
    ) -> "Answers | None":
        """Return the answers that a model's output holds, or None if it holds numbers."""
        if isinstance(part, Answers):
            return part
        if is_frame(part):
            names = column_names(part) or []
            models = answer_columns(names, prediction, confidence) or answer_columns(names)
            if len(models) != 1:
                return None
            (columns,) = models.values()
            return cls.of_columns({names[at]: _typed_cells(part, at) for at in columns})
        if isinstance(part, tuple) and len(part) == 2 and _is_flat(part[0]):
            return cls._of_pair(*part, classes)
        if len(getattr(part, "shape", ())) > 1 and getattr(part, "dtype", None) != np.dtype(object):
            return None
        if _is_structured(next((cell for cell in _cells_in(part) if cell is not None), None)):
            return cls(np.fromiter(part, object, len(part)), scale=TOP_TOKENS)
        try:
            cells = as_labels(part)
        except ValueError:  # ragged, which reading it as numbers will say
            return None
        if cells.ndim == 2 and cells.shape[1] == 2 and _are_answers(cells[:, 0], None):
            return cls(cells[:, 0], cells[:, 1], _UNNAMED_PAIR)
        return cls(cells) if cells.ndim == 1 and _are_answers(cells, classes) else None

    @classmethod
    def _of_pair(cls, first: Any, second: Any, classes: Labels | None) -> "Answers | None":
        if index_of(first) is not None and index_of(second) is not None:
            second = second.reindex(first.index)
        cells = as_labels(first)
        scores = as_labels(second)
        is_text = any(isinstance(cell, str) for cell in cells.tolist())
        are_whole = cells.dtype.kind in "iub" and scores.dtype.kind == "f"
        return (
            cls(cells, scores, _UNNAMED_PAIR)
            if are_whole or is_text or _are_answers(cells, classes)
            else None
        )

    @classmethod
    def of_columns(cls, columns: Mapping[str, Labels]) -> "Answers":
        """They are a model's answers, its scores or both, in that order."""
        *first, last = columns
        if first and holds_scored_answers(_first_filled(columns[first[0]])):
            return cls(columns[first[0]], scale=TOP_TOKENS)
        if folded(last).endswith(TOP_TOKENS) or holds_scored_answers(_first_filled(columns[last])):
            if not first:
                return cls(columns[last], scale=TOP_TOKENS)
            return cls(columns[first[0]], columns[last], TOP_TOKENS)
        if not first:
            return cls(columns[last])
        scale = next((s for s in (LOG_PROBABILITY, PROBABILITY) if folded(last).endswith(s)), None)
        return cls(columns[first[0]], columns[last], scale, None if is_plain_score(last) else last)

    def checked(self, name: str, classes: Labels | None) -> "Answers":
        """Return them with one answer and one number for each row."""
        if self.scale == TOP_TOKENS:
            return self._unpacked(name, classes).checked(name, classes)
        if self.scores is None:
            return self
        if self.scores.shape != self.cells.shape:
            raise ValueError(f"model {name} needs one score for each of its answers.")
        if self.scores.dtype.kind in "fiub":
            return replace(self, scores=self.scores.astype(float))
        cells = self.scores.tolist()
        numbers = np.array(
            [number_in_cell(cell, f"model {name}", row) for row, cell in enumerate(cells)], float
        )
        are_percentages = np.array(list(map(is_percentage, cells)), dtype=bool)
        if are_percentages.any():
            cause = "the score {:g} has no percent sign, and others have one. Write all alike."
            _refuse(name, numbers, ~are_percentages & ~np.isnan(numbers), cause)
        return replace(self, scores=numbers)

    def _unpacked(self, name: str, classes: Labels | None) -> "Answers":
        entries = self.cells if self.scores is None else self.scores
        answers = np.full(len(entries), None)
        scores = np.full(len(entries), np.nan)
        are_logs = np.zeros(len(entries), dtype=bool)
        for row, entry in enumerate(entries):
            said = None if self.scores is None else self.cells[row]
            try:
                answers[row], scores[row], are_logs[row] = _answer_in(entry, classes, said)
            except ValueError as error:
                raise RowError(f"model {name}", row, str(error)) from None
        if (are_logs | np.isnan(scores)).all():
            return Answers(answers, scores, LOG_PROBABILITY)
        scores[are_logs] = np.exp(scores[are_logs])
        return Answers(answers, scores)

    @property
    def shown_scale(self) -> str:
        """The scale of checked scores, as far as their name and their values tell."""
        if self.scores is None or np.isnan(self.scores).all():
            return NO_SCORE
        lowest = np.nanmin(self.scores)
        highest = np.nanmax(self.scores)
        if self.scale == LOG_PROBABILITY or (self.scale == _UNNAMED_PAIR and highest <= PAST_RANGE):
            return LOG_PROBABILITY
        return PROBABILITY if lowest >= -PAST_RANGE and highest <= 1 + PAST_RANGE else ANY_SCORE

    def on_scale(self, name: str, scale: str) -> Floats:
        """Return checked scores on the scale of the calibration rows. Bare answers have 1."""
        if scale == NO_SCORE:
            return np.ones(len(self.cells))
        if self.scores is None and _first_filled(self.cells) is None:
            return np.full(len(self.cells), np.nan)
        if self.scores is None:
            raise ValueError(
                f"model {name} was certified with scores, and an answer without one would count "
                "as certain. Give it, or certify on answers alone."
            )
        scores = self.scores
        if scale == ANY_SCORE:
            _refuse(name, scores, np.isinf(scores), "the score {:g} is no finite number.")
            return scores
        if (self.scale if self.scale in (LOG_PROBABILITY, PROBABILITY) else scale) == PROBABILITY:
            cause = (
                "the confidence {:g} is not between 0 and 1, as those of the calibration rows were."
            )
            _refuse(name, scores, np.abs(scores - 0.5) > 0.5 + PAST_RANGE, cause)
            return scores.clip(0, 1) if scale == PROBABILITY else safe_log(scores.clip(0, 1))
        cause = "the log probability {:g} is above 0. Give its log."
        _refuse(name, scores, scores > PAST_RANGE, cause)
        logs = np.minimum(scores, 0)
        return np.asarray(logs if scale == LOG_PROBABILITY else np.exp(logs))

    def refuse_two_readings(self, name: str) -> None:
        """Beside two labels, a score may be that of the second class, whatever the label."""
        if self.doubtful_column is None or self.scores is None:
            return
        answers, places = np.unique(texts_of(self.cells), return_inverse=True)
        low_shares = np.bincount(places, self.scores < 0.5) / np.bincount(places)
        low_shares = low_shares[answers != ""]
        if (
            len(low_shares) == 2
            and low_shares.max() > 0.5
            and low_shares.min() < low_shares.max() / 2
        ):
            raise ValueError(
                f"model {name}: the column {self.doubtful_column!r} could say how sure the model "
                "is of its label, or be the probability of the second class. For the first, name "
                "it with confidence= (--confidence). For the second, give it without the column "
                "of labels (--ignore)."
            )

    def are_no_class(self, classes: Labels) -> Mask:
        """Return the rows whose answer is none of the classes."""
        return np.asarray(named_codes(texts_of(self.cells), classes.tolist()) == len(classes))

    def check_some_class(self, name: str, classes: Labels) -> None:
        if self.are_no_class(classes).all():
            cause = (
                f"its answer is not one of the classes {listed(classes.tolist())}, and nor is any "
                "other of its answers."
            )
            raise RowError(f"model {name}", 0, cause)

    def probabilities(self, name: str, classes: Labels, graded: bool | None) -> Floats:
        """Return them beside models that give each class's probability. A stray is all NaN.

        What an answer leaves is spread over the other classes. `graded` says whether calibration
        rows had scores, if that is known.
        """
        codes = named_codes(texts_of(self.cells), classes.tolist())
        n_classes = len(classes)
        rest = np.zeros(len(codes))
        if graded or (graded is None and self.shown_scale != NO_SCORE):
            scale = self.scale or PROBABILITY
            logs = replace(self, scale=scale).on_scale(name, LOG_PROBABILITY)
            # The answer stays the likeliest class, also where no score came with it.
            rest = np.fmin(-np.expm1(logs), 0.99 * (n_classes - 1) / n_classes)
        chosen = codes[:, None] == np.arange(n_classes)
        spread = np.where(chosen, 1 - rest[:, None], rest[:, None] / (n_classes - 1))
        return np.where((codes == n_classes)[:, None], np.nan, spread)


def _refuse(name: str, scores: Floats, wrong: Mask, cause: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise RowError(f"model {name}", row, cause.format(scores[row]))


def is_percentage(cell: Any) -> bool:
    return isinstance(cell, str) and cell.rstrip().endswith("%")


def holds_scored_answers(cell: Any) -> bool:
    """Whether a cell has answers or tokens with their scores, and is no plain answer in JSON."""
    entry = parsed_cell(cell)
    if isinstance(entry, Mapping):
        return _is_scored(entry) or _are_chances(list(entry.values()))
    is_list = isinstance(entry, list | np.ndarray) and len(entry) > 0
    return is_list and all(map(_is_scored, entry))


def _is_scored(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], float)
    if not isinstance(item, Mapping):
        return False
    return is_token(item) or len(answer_columns(list(map(str, item))).get("", [])) == 2


def _are_chances(values: list[Any]) -> bool:
    """Whether they can be the probabilities of several answers, or the logs of those."""
    kinds = set(map(type, values))
    if len(values) < 2 or kinds not in ({float}, {int, float}):  # whole numbers are counts
        return False
    are_logs = all(value <= 0 for value in values)
    return are_logs or (all(0 <= value <= 1 for value in values) and sum(values) <= MOST_MASS)


def _first_filled(cells: Labels) -> Any:
    return next((cell for cell in cells if _is_nested(cell) or as_text(cell)), None)


def number_in_cell(cell: Any, place: str, row: int) -> float:
    if isinstance(cell, float):
        return cell
    text = as_text(cell)
    try:
        return _number_in(text)
    except ValueError:
        raise RowError(place, row, f"the score {text[:40]!r} is no number.") from None


def _number_in(text: str) -> float:
    if folded(text) in MISSING_NUMBERS:
        return math.nan
    if is_percentage(text):  # by its exponent, so that 93.5% is exactly what 0.935 is
        return float(text.rstrip()[:-1].strip().replace(",", ".") + "e-2")
    return float(text)


def _typed_cells(frame: Any, position: int) -> Labels:
    """Return a column as numbers if it has nothing else, so that labels keep their type."""
    cells = cells_of(frame, position)
    is_numeric = set(map(type, cells.tolist())) in ({int}, {float}, {bool})
    return np.array(cells.tolist()) if is_numeric else cells


def _are_answers(cells: Labels, classes: Labels | None) -> bool:
    if cells.dtype.kind in "iu":  # 0 and 1 are also a binary model's probabilities
        if classes is not None and len(classes) > 2:
            return True
        return not np.isin(cells, (0, 1)).all() and classes is not None
    if cells.dtype.kind not in "OU":
        return False
    texts = {cell for cell in cells.tolist() if isinstance(cell, str)}
    return any(not is_number(text) or text.strip().isdecimal() for text in texts)


def _cells_in(part: Any) -> Sequence[Any]:
    return part if hasattr(part, "__len__") and getattr(part, "ndim", 1) == 1 else []


def _is_flat(part: Any) -> bool:
    first: Any = next(iter(_cells_in(part)), [])
    return not isinstance(part, str | Mapping) and (isinstance(first, str) or not _is_nested(first))


def _is_nested(cell: Any) -> bool:
    return isinstance(cell, list | tuple | Mapping | np.ndarray) or hasattr(cell, "token")


def _is_structured(cell: Any) -> bool:
    """Whether it is one row of what a provider or a pipeline gives."""
    if isinstance(cell, list | tuple | np.ndarray) and np.ndim(cell[:0]) and len(cell):
        return _is_nested(cell[0])
    return isinstance(cell, Mapping) or hasattr(cell, "top_logprobs")


def _answer_in(entry: Any, classes: Labels | None, said: Any) -> tuple[Any, float, bool]:
    """Return a row's answer, its score, and whether that is a log probability."""
    if isinstance(entry, str) and entry:  # from a file
        try:
            entry = json.loads(entry)
        except (RecursionError, ValueError):
            raise ValueError(f"{entry[:40]!r} is no list or mapping in JSON.") from None
    if not _is_nested(entry) and (is_missing(entry) or entry == ""):
        return said, math.nan, False
    if is_token(entry) and not has_alternatives(entry):
        return _likeliest([_token_in(entry)], classes, said)
    entry = getattr(entry, TOP_TOKENS, entry)
    if isinstance(entry, Mapping):
        if TOP_TOKENS in entry:
            return _answer_in(entry[TOP_TOKENS], classes, entry.get("answer", said))
        if "token" in entry and LOG_PROBABILITY in entry:
            return _likeliest([_token_in(entry)], classes, said)
        if _is_an_answer(entry):
            return _token_in(entry)
        entry = [pair for pair in entry.items() if pair[1] is not None]
    if not isinstance(entry, list | tuple | np.ndarray):
        raise ValueError(f"{str(entry)[:40]!r} is no list or mapping of tokens.")
    items = list(entry)
    tokens = list(map(_token_in, items))
    logs = [score for _, score, _ in tokens]
    if are_positions(items, said):
        return said if as_text(said) else joined_text(items), sum(logs), True
    if all(map(is_token, items)):
        refuse_impossible_alternatives(logs)
    return _likeliest(tokens, classes, said)


def _is_an_answer(entry: Mapping[Any, Any]) -> bool:
    """Whether its keys name fields, and not tokens."""
    models = answer_columns(list(map(str, entry)))
    columns = models.get("", [])
    return bool(columns) and (len(entry) <= 2 or isinstance(list(entry.values())[columns[0]], str))


def _token_in(item: Any) -> tuple[Any, float, bool]:
    """Return a token or an answer, its score, and whether that is named a log probability."""
    is_log = True
    if hasattr(item, "token"):
        token, score = item.token, item.logprob
    elif isinstance(item, Mapping) and "token" in item:
        token, score = item["token"], item.get(LOG_PROBABILITY)
    elif isinstance(item, Mapping) and _is_an_answer(item):
        names = list(item)
        columns = [names[at] for at in answer_columns(list(map(str, names)))[""]]
        token = item[columns[0]]
        score = item[columns[1]] if columns[1:] else None
        is_log = folded(str(columns[-1])) == LOG_PROBABILITY
    elif isinstance(item, list | tuple) and len(item) == 2:
        token, score = item
        is_log = False
    else:
        raise ValueError(f"{str(item)[:40]!r} is no token with its log probability.")
    if isinstance(score, str):
        with suppress(ValueError):
            score = _number_in(score)
    is_finite = isinstance(score, int | float | np.number) and score != math.inf
    if _is_nested(token) or not (score is None or is_finite):
        raise ValueError(f"{str(item)[:40]!r} is no answer with a number.")
    return token, math.nan if score is None else float(np.clip(score, -1e300, 1e300)), is_log


def _likeliest(
    tokens: list[tuple[Any, float, bool]], classes: Labels | None, said: Any
) -> tuple[Any, float, bool]:
    """Add up the spellings of each answer. Mass that is left over, or on stray tokens, is lost."""
    tokens = sorted((token for token in tokens if token[1] == token[1]), key=lambda t: -t[1])
    if not tokens:
        return said, math.nan, False
    is_log = tokens[0][2] or tokens[0][1] <= 0
    if not is_log and not all(0 <= score <= 1 + PAST_RANGE for _, score, _ in tokens):
        return tokens[0]
    if is_log and tokens[0][1] > PAST_RANGE:
        raise ValueError(f"the log probability {tokens[0][1]:g} is above 0. Give its log.")
    if is_log:
        answers = [said, *([] if classes is None else classes.tolist())]
        tokens = [(without_space_mark(token, answers), log, True) for token, log, _ in tokens]
    texts = [as_text(said), *(as_text(token) for token, *_ in tokens)]
    places = {} if classes is None else matched_answers(texts, classes.tolist())
    wanted, *keys = (places.get(text, answer_key(text)) for text in texts)
    spellings: dict[int | str, Any] = {}
    masses: dict[int | str, float] = {}
    for key, (token, score, _) in zip(keys, tokens, strict=True):
        spellings.setdefault(key, token)
        masses[key] = masses.get(key, 0) + (math.exp(score) if is_log else score)
    ranked = {key: spellings[key] for key in sorted(masses, key=lambda key: -masses[key])}
    if not texts[0]:
        wanted, said = _likeliest_answer(ranked, classes if is_log else None)
    elif is_log:
        wanted = _first_token_of(said, wanted, ranked)
    mass = min(masses.get(wanted, 0), 1)
    return said, float(safe_log(np.array(mass))) if is_log else mass, is_log


def _likeliest_answer(
    ranked: dict[int | str, Any], classes: Labels | None
) -> tuple[int | str, Any]:
    """Return the key and answer of the likeliest token that is a class or begins one of `classes`.

    `ranked` has each token, likeliest first, under its class's place or else under its text. A
    token that begins several classes stays as it is: it is no class, so its row is referred.
    """
    for key, token in ranked.items():
        if isinstance(key, int):
            return key, token
        if classes is not None and (begun := begun_by(token, classes.tolist())):
            return key, begun[0] if len(begun) == 1 else token
    key = next((key for key in ranked if key != ""), "")
    return key, ranked[key]


def _first_token_of(said: Any, whole: int | str, ranked: dict[int | str, Any]) -> int | str:
    """Return the key of the likeliest token that is the answer, whose key is `whole`, or begins it.

    Beside the whole answer, a token that is a class or a number stands for itself.
    """
    for key, token in ranked.items():
        is_rival = whole in ranked and (isinstance(key, int) or is_number(key))
        if key == whole or (begun_by(token, [said]) and not is_rival):
            return key
    return whole
