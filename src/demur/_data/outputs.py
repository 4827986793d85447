"""Several models' outputs for the same rows: checked, aligned by class, and read in blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, Mask, chosen_and_rest, log_normalised, safe_log
from demur._core.caches import WithoutCaches
from demur._core.checks import RowError, as_array, listed
from demur._core.frames import column_names, common_index, header_of, index_of, is_frame, paired
from demur._core.notes import warn
from demur._core.spelling import bare_names, classes_named_by, is_missing, matched, texts_of
from demur._data.answers import PAST_RANGE, Answers, models_in_table
from demur._data.rows import ModelRows

# Small enough to stay in the processor's cache, so that checking costs no second trip to memory.
_BLOCK_CELLS = 1_000_000
_LOWEST_LOGIT = -1e30
_ROUNDING = 1e-6
_PARTLY_NAN = "the output is NaN in some classes only. An absent output is NaN in all."

UNKNOWN_ANSWER = "answer"  # a key of `Rows.as_sent`: the main model's, where it is no class
Block = slice | Ints


@dataclass(frozen=True)
class ModelOutput:
    name: str
    values: Floats  # (rows, classes), or (rows, 1) for a binary model's second class
    order: Ints | None  # of the columns, where they differ from the classes'
    logits: bool

    def present(self) -> Mask:
        absent = np.isnan(self.values[:, 0])
        if absent.any() and self.values.strides[0]:
            rows = np.flatnonzero(absent)
            self._refuse(rows, ~np.isnan(self.values[rows]).all(axis=1), _PARTLY_NAN)
        return np.asarray(~absent)

    def block(self, rows: Block) -> Floats:
        block = self.values[rows] if self.order is None else self.values[rows][:, self.order]
        block = block if block.dtype in (np.float32, np.float64) else block.astype(float)
        if block.shape[1] > 1:
            return block
        second = block.astype(float)
        if self.logits:
            return np.hstack([np.zeros_like(second), second])
        outside = np.abs(second[:, 0] - 0.5) > 0.5 + PAST_RANGE
        self._refuse(rows, outside, _not_probability("lies outside 0 to 1"))
        return np.hstack([1 - second, second]).clip(0, 1)

    def _refuse(self, rows: Block, wrong: Any, cause: str) -> None:
        if wrong.any():
            row = np.arange(len(self.values))[rows][wrong.argmax()]
            raise RowError(f"model {self.name}", int(row), cause)

    def _check_probabilities(self, rows: Block, block: Floats, sums: Floats) -> None:
        off = ~(np.abs(sums - 1) <= sum_tolerance(block.shape[1]))
        if off.any() or block.min() < -PAST_RANGE:
            negative = (block < -PAST_RANGE).any(axis=1)
            self._refuse(rows, np.isnan(block).any(axis=1), _PARTLY_NAN)
            self._refuse(rows, negative, _not_probability("has a negative value"))
            self._refuse(rows, off, _not_probability(f"sums to {sums[off.argmax()]:.4g}, not 1"))

    def log_probabilities(self, rows: Block) -> Floats:
        block = self.block(rows).astype(float)
        if not self.logits:
            sums = block.sum(axis=1)
            self._check_probabilities(rows, block, sums)
            return safe_log(block / sums[:, None])
        self._refuse(rows, np.isnan(block).any(axis=1), _PARTLY_NAN)
        self._refuse(rows, np.isinf(block.max(axis=1)), "the largest logit is infinite.")
        return log_normalised(np.maximum(block, _LOWEST_LOGIT))

    def label(self, rows: Block, cutoff: float | None) -> Ints:
        block = self.block(rows)
        if cutoff is None:
            return np.asarray(block.argmax(axis=1))
        if self.logits:
            return np.asarray(block[:, 1] - block[:, 0] >= np.log(cutoff / (1 - cutoff)), dtype=int)
        # As it is deployed: unnormalised, and with the cutoff rounded as the outputs were.
        rounded = self.values.dtype.type(cutoff) if self.values.dtype.kind == "f" else cutoff
        return np.asarray(block[:, 1] >= rounded, dtype=int)

    def split_mass(self, rows: Block, chosen: Ints) -> Floats:
        """Return the probability of the chosen class and of the rest."""
        if self.logits:
            return chosen_and_rest(np.exp(self.log_probabilities(rows)), chosen)
        block = self.block(rows)
        with np.errstate(invalid="ignore"):
            masses = np.maximum(chosen_and_rest(block, chosen), 0)
        sums = masses.sum(axis=1)
        self._check_probabilities(rows, block, sums)
        return np.asarray(masses / sums[:, None])


def sum_tolerance(n_classes: int) -> float:
    """Return how far rounding to two decimals, or to float16, may move a row's sum from 1."""
    return min(0.005 * n_classes, 0.05) + _ROUNDING


def _not_probability(cause: str) -> str:
    return f"the output {cause}. If these are logits, pass logits=True (--logits)."


@dataclass(frozen=True)
class OutputRows(ModelRows, WithoutCaches):
    # Of each model: its name, the order of its columns, and whether they are logits.
    formats: list[tuple[str, Ints | None, bool]] = field(default_factory=list)

    @classmethod
    def of(cls, models: list[ModelOutput], index: Any = None) -> "OutputRows":
        formats = [(model.name, model.order, model.logits) for model in models]
        return cls([model.values for model in models], index, formats)

    @cached_property
    def models(self) -> list[ModelOutput]:
        return [
            ModelOutput(name, values, order, logits)
            for values, (name, order, logits) in zip(self.matrices, self.formats, strict=True)
        ]

    def has(self, model: int) -> Mask:
        return self.models[model].present()

    def without(self, models: Mask) -> Self:
        matrices = list(self.matrices)
        formats = list(self.formats)
        for model in np.flatnonzero(models):
            name, _, logits = formats[model]
            matrices[model] = np.broadcast_to(np.nan, (len(self), 1))
            formats[model] = name, None, logits
        return replace(self, matrices=matrices, formats=formats)

    def graded(self) -> Mask:
        """Return which models give more than a bare answer, which is certain of one class."""
        blocks = self.blocks(np.arange(len(self)))
        return np.array(
            [
                any((np.abs(x[rows] - 0.5) < 0.5).any() or model.logits for rows in blocks)
                for model, x in zip(self.models, self.matrices, strict=True)
            ]
        )

    def blocks(self, rows: Ints) -> list[Block]:
        """Cut sorted row numbers into blocks, as slices where they run on, to copy nothing."""
        size = max(1, _BLOCK_CELLS // max(model.values.shape[1] for model in self.models))
        parts = (rows[start : start + size] for start in range(0, len(rows), size))
        return [slice(p[0], p[-1] + 1) if p[-1] - p[0] == len(p) - 1 else p for p in parts]


def named_outputs(
    outputs: Any, keys: list[str] | None, prediction: str | None, confidence: str | None
) -> tuple[dict[str, Any], list[str] | None]:
    """Return each model's output, by what messages call it; and the models' names, if any."""
    if (
        is_frame(outputs)
        and (prediction or confidence)
        and not models_in_table(outputs, prediction, confidence)
    ):
        raise ValueError(
            f"The table lacks the column {listed(list(filter(None, (prediction, confidence))))}. "
            f"It has {listed(header_of(outputs))}."
        )
    if is_frame(outputs) and (models := models_in_table(outputs, prediction, confidence)):
        if keys and len(keys) == len(models) == 1:
            models = dict(zip(keys, models.values(), strict=True))
        outputs = models if keys is None else {key: models[key] for key in keys if key in models}
    if isinstance(outputs, Mapping):
        given = {str(name): output for name, output in outputs.items()}
        if keys is not None and set(keys) != set(given):
            raise ValueError(
                f"The models are {listed(given)}, but were {listed(keys)} before. Pass None for "
                "one that is absent."
            )
        keys = keys or list(given)
        parts = {repr(name): given[name] for name in keys}
    elif is_frame(outputs) or getattr(outputs, "ndim", 3) != 3:
        raise ValueError(
            "Give a sequence with one (rows, classes) array per model, a 3-D array, or a table "
            "with the columns label and confidence. For one model alone, write [output]."
        )
    else:
        parts = {str(position): part for position, part in enumerate(outputs)}
    if all(part is None for part in parts.values()):
        raise ValueError("There is no model: give one (rows, classes) array per model.")
    return parts, keys


def classes_of(parts: Mapping[str, Any], labels: Labels | None) -> Labels:
    """Return the classes that outputs imply. `labels` are the true ones, if known."""
    given = {name: part for name, part in parts.items() if part is not None}
    known = None if labels is None else np.unique(labels)
    numbers = {name: part for name, part in given.items() if Answers.of(part, known) is None}
    for part in numbers.values():
        if column_names(part) and len(header := header_of(part)) > 1:
            return _named_classes(header, known)
    if len(numbers) < len(given):
        if known is None or len(known) < 2:
            raise ValueError("Answers do not tell what the classes are: give `classes`.")
        return known
    return np.arange(max(_as_output(*next(iter(numbers.items()))).shape[1], 2))


def _named_classes(header: list[Any], known: Labels | None) -> Labels:
    names = [str(name) for name in header]
    if known is not None and all(isinstance(name, str) for name in header):
        texts = texts_of(known).tolist()
        if len(matched(texts, bare_names(names))) > len(matched(texts, names)):
            names = bare_names(names)
    numbered = known is not None and known.dtype.kind in "iuf"
    if all(isinstance(name, str) for name in header):
        # Column names are text even where the labels are numbers.
        whole = all(name.removeprefix("-").isdecimal() for name in names)
        return np.array(names).astype(int) if whole and numbered else np.array(names)
    if known is not None and numbered and not np.isin(known, header).all():
        return np.arange(len(header))  # the labels are positions, and the numbers no classes
    return np.array(header if len(set(map(type, header))) == 1 else names)


def aligned(parts: Mapping[str, Any], main: int) -> tuple[dict[str, Any], Any]:
    """Return the models' outputs with their rows in one order, and the index of these."""
    leading = [part[0] if isinstance(part, tuple) and part else part for part in parts.values()]
    index = common_index([leading[main], *leading])
    in_order = {}
    for name, part in parts.items():
        if isinstance(part, tuple) and part and index_of(part[0]) is not None:
            part = tuple(paired(p, index, f"model {name}", may_lack_rows=True) for p in part)
        in_order[name] = paired(part, index, f"model {name}", may_lack_rows=True)
    return in_order, index


def check_lengths(lengths: Mapping[str, int]) -> int:
    first, n_rows = next(iter(lengths.items()))
    for name, length in lengths.items():
        if length != n_rows:
            raise ValueError(f"model {name} has {length} rows, but model {first} has {n_rows}.")
    return n_rows


def models_that_answer(parts: Mapping[str, Any], classes: Labels) -> list[str]:
    """Return the models that give answers, and not each class's probability."""
    return [name for name, part in parts.items() if part is not None and Answers.of(part, classes)]


def read_outputs(
    parts: Mapping[str, Any],
    classes: Labels,
    logits: bool,
    main: int,
    labelled: bool = False,
    graded: Mask | None = None,
) -> OutputRows:
    parts, index = aligned(parts, main)
    models = {}
    flat = []
    as_sent = {}
    for at, (name, part) in enumerate(parts.items()):
        if part is None:
            continue
        if answers := Answers.of(part, classes):
            answers = answers.checked(name, classes)
            if labelled:
                answers.check_some_class(name, classes)
            values = answers.probabilities(
                name, classes, None if graded is None else bool(graded[at])
            )
            models[name] = ModelOutput(name, values, None, False)
            if at == main:
                as_sent[UNKNOWN_ANSWER] = np.where(
                    answers.are_no_class(classes), texts_of(answers.cells), ""
                )
            continue
        values = _as_output(name, part)
        flat.append(values[:, 0] if np.ndim(part) == 1 else None)
        models[name] = ModelOutput(name, values, _column_order(name, part, classes), logits)
    _refuse_two_readings(flat, logits)
    n_rows = check_lengths({name: len(model.values) for name, model in models.items()})
    for name, model in models.items():
        width = model.values.shape[1]
        if max(width, 2) != len(classes):
            raise ValueError(
                f"model {name} has {width} columns, but there are {len(classes)} classes: "
                f"{listed(classes.tolist())}."
            )
    nothing = np.broadcast_to(np.nan, (n_rows, 1))
    absent = {name: ModelOutput(name, nothing, None, logits) for name in parts}
    return replace(OutputRows.of(list((absent | models).values()), index), as_sent=as_sent)


def _refuse_two_readings(flat: list[Floats | None], logits: bool) -> None:
    """Refuse flat outputs that could be a binary model's rows, or one row of all classes."""
    if not flat or any(values is None or len(values) < 2 for values in flat):
        return
    way_out = "Give the shape (1, classes) for one row, or (rows, 1) for a binary model."
    if logits and len(np.asarray(flat[0])) == 2:
        warn(f"Each pair of logits is taken as two rows. {way_out}", stacklevel=2)
    elif not logits and all(abs(np.asarray(values).sum() - 1) < 1e-3 for values in flat):
        raise ValueError(
            f"Each model's values sum to 1, so they may be one row or several. {way_out}"
        )


def _as_output(name: str, part: Any) -> Floats:
    try:
        if isinstance(part, list | tuple) and any(row is None for row in part):
            width = next((np.shape(row) for row in part if row is not None), ())
            part = [np.full(width, np.nan) if row is None else row for row in part]
        array = as_array(part)
        if array.dtype == object:
            array = np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)
        array = array if array.dtype.kind in "fiub" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"model {name}: the output is not a table of numbers: {error}") from error
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"model {name}: the output must be (rows, classes), not {array.shape}.")
    return array.reshape(len(array), -1)


def _column_order(name: str, part: Any, classes: Labels) -> Ints | None:
    header = list(map(str, header_of(part)))
    wanted = list(map(str, classes.tolist()))
    places = classes_named_by(header, wanted) if column_names(part) else []
    if header == wanted[:1] or (places == [0] and len(wanted) == 2):
        raise ValueError(
            f"model {name}: a single column must be that of the second class, {wanted[1]!r}. "
            "Give the classes in the other order."
        )
    if len(header) < 2 or header == wanted:
        return None
    if sorted(header) == sorted(wanted):
        return np.array([header.index(label) for label in wanted])
    if len(header) == len(wanted) and set(places) == set(range(len(wanted))):
        return np.argsort(np.array(places))
    if not any(isinstance(column, str) for column in header_of(part)):
        if sorted(header_of(part)) == list(range(len(header))):  # the default numbers, in any order
            return np.argsort(header_of(part)) if column_names(part) else None
        if not set(header) & set(wanted) or wanted == list(map(str, range(len(wanted)))):
            return None
    raise ValueError(
        f"model {name} has the columns {listed(header)}, but the classes are {listed(wanted)}."
    )
