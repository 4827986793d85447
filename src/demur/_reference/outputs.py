"""Several models' outputs for the same rows: checked, aligned by class, and read in blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from demur._core.arrays import Floats, Ints, Labels, log_normalised
from demur._core.checks import RowError, as_array, listed
from demur._reference.confidence import chosen_and_rest, safe_log
from demur._views.layout import column_names

# Small enough to stay in the processor's cache, so that checking costs no second trip to memory.
_BLOCK_CELLS = 1_000_000
_LOWEST_LOGIT = -1e30


@dataclass(frozen=True)
class ModelOutput:
    name: str
    values: Floats  # (rows, classes), or (rows, 1) for a binary model's second class
    order: Ints | None  # of the columns, where they differ from the classes'
    logits: bool

    def _block(self, rows: slice) -> Floats:
        block = self.values[rows] if self.order is None else self.values[rows][:, self.order]
        block = block if block.dtype in (np.float32, np.float64) else block.astype(float)
        if block.shape[1] > 1:
            return block
        second = block.astype(float)
        if not self.logits and not ((second >= 0) & (second <= 1)).all():
            self._refuse(rows, np.isnan(second[:, 0]), "the output is NaN.")
            self._refuse(
                rows, ((second < 0) | (second > 1))[:, 0], _not_probability("lies outside 0 to 1")
            )
        return np.hstack([np.zeros_like(second) if self.logits else 1 - second, second])

    def _refuse(self, rows: slice, wrong: Any, cause: str) -> None:
        if wrong.any():
            raise RowError(f"model {self.name}", rows.start + int(wrong.argmax()), cause)

    def _check_probabilities(self, rows: slice, block: Floats, sums: Floats) -> None:
        # Rounding to two decimals, or to float16, moves a sum by up to this much.
        off = ~(np.abs(sums - 1) <= min(0.005 * block.shape[1], 0.05) + 1e-6)
        if off.any() or block.min() < 0:
            self._refuse(rows, np.isnan(block).any(axis=1), "the output is NaN.")
            self._refuse(rows, (block < 0).any(axis=1), _not_probability("has a negative value"))
            self._refuse(rows, off, _not_probability(f"sums to {sums[off.argmax()]:.4g}, not 1"))

    def log_probabilities(self, rows: slice) -> Floats:
        block = self._block(rows).astype(float)
        if not self.logits:
            sums = block.sum(axis=1)
            self._check_probabilities(rows, block, sums)
            return safe_log(block / sums[:, None])
        self._refuse(rows, np.isnan(block).any(axis=1), "the output is NaN.")
        self._refuse(rows, np.isinf(block.max(axis=1)), "the largest logit is infinite.")
        return log_normalised(np.maximum(block, _LOWEST_LOGIT))

    def top_class(self, rows: slice) -> Ints:
        return np.asarray(self._block(rows).argmax(axis=1))

    def split_mass(self, rows: slice, chosen: Ints) -> Floats:
        """Return the probability of the chosen class and of the rest, without taking logarithms."""
        block = self._block(rows)
        with np.errstate(invalid="ignore"):
            masses = chosen_and_rest(block, chosen)
        sums = masses.sum(axis=1)
        self._check_probabilities(rows, block, sums)
        return np.asarray(masses / sums[:, None])


def _not_probability(cause: str) -> str:
    return f"the output {cause}. If these are logits, pass logits=True (--logits)."


@dataclass(frozen=True)
class ModelOutputs:
    models: list[ModelOutput]
    classes: Labels
    keys: list[str] | None  # the models' names, if they came in a dict
    named_columns: bool

    @classmethod
    def read(
        cls, outputs: Any, classes: Labels | None, logits: bool, keys: list[str] | None = None
    ) -> "ModelOutputs":
        if isinstance(outputs, Mapping):
            given = {str(name): output for name, output in outputs.items()}
            if keys is not None and set(keys) != set(given):
                raise ValueError(f"The models are {listed(given)}, but were {listed(keys)} before.")
            keys = keys or list(given)
            parts = {repr(name): given[name] for name in keys}
        elif hasattr(outputs, "columns") or getattr(outputs, "ndim", 3) != 3:
            raise ValueError(
                "Give a sequence with one (rows, classes) array a model, or a 3-D array. "
                "For one model alone, write [output]."
            )
        else:
            parts, keys = {str(position): part for position, part in enumerate(outputs)}, None
        if not parts:
            raise ValueError("There is no model: give one (rows, classes) array a model.")
        arrays = {name: _as_output(name, part) for name, part in parts.items()}
        headers = {n: column_names(p) if arrays[n].shape[1] > 1 else None for n, p in parts.items()}
        header = next(filter(None, headers.values()), None)
        first, expected = next(iter(arrays.items()))
        if classes is None:
            classes = np.array(header) if header else np.arange(max(expected.shape[1], 2))
        for name, array in arrays.items():
            if len(array) != len(expected):
                raise ValueError(
                    f"model {name} has {len(array)} rows, but model {first} has {len(expected)}."
                )
            if max(array.shape[1], 2) != len(classes):
                raise ValueError(
                    f"model {name} has {array.shape[1]} columns, but there are {len(classes)} "
                    f"classes: {listed(classes.tolist())}."
                )
        models = [
            ModelOutput(name, array, _column_order(name, parts[name], classes), logits)
            for name, array in arrays.items()
        ]
        return cls(models, classes, keys, header is not None)

    def __len__(self) -> int:
        return len(self.models[0].values)

    def take(self, rows: Ints) -> "ModelOutputs":
        return replace(self, models=[replace(own, values=own.values[rows]) for own in self.models])

    def blocks(self) -> list[slice]:
        size = max(1, _BLOCK_CELLS // len(self.classes))
        return [slice(start, start + size) for start in range(0, len(self), size)]

    def log_probabilities(self, rows: slice = slice(0, None)) -> list[Floats]:
        return [model.log_probabilities(rows) for model in self.models]


def _as_output(name: str, part: Any) -> Floats:
    try:
        array = as_array(part)
        array = array if array.dtype.kind in "fiub" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"model {name}: the output is not a table of numbers: {error}") from error
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"model {name}: the output must be (rows, classes), not {array.shape}.")
    return array.reshape(len(array), -1)


def _column_order(name: str, part: Any, classes: Labels) -> Ints | None:
    header = [str(column) for column in getattr(part, "columns", [])]
    wanted = [str(label) for label in classes.tolist()]
    if header == wanted[:1]:
        raise ValueError(
            f"model {name}: a single column must be that of the second class, {wanted[1]!r}. "
            "Give the classes in the other order."
        )
    if len(header) < 2 or header == wanted:
        return None
    if sorted(header) == sorted(wanted):
        return np.array([header.index(label) for label in wanted])
    if column_names(part) is None:  # pandas' default column numbers name nothing
        return None
    raise ValueError(
        f"model {name} has the columns {listed(header)}, but the classes are {listed(wanted)}."
    )
