"""What a log's other columns hold: context, probabilities, or what must not be passed over."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from demur._core.arrays import Floats, Labels
from demur._core.checks import listed
from demur._core.spelling import answer_key, bare_names, folded, is_number, plain_number
from demur._core.verdicts import verdict_of
from demur._data.answer_columns import is_plain_score, is_prediction
from demur._data.class_columns import columns_named_by_class
from demur._files.formats.cells import is_word
from demur._files.log_errors import NAME_BOTH, unreadable_log_error
from demur._files.roles import Sheet
from demur._files.table import Block, Table

_SAMPLED_BLOCKS = 4  # of up to 8,192 rows each
_SAMPLED_ROWS = 200  # that tell words from numbers
_MOST_JUDGED = 100  # columns
_ROUNDING = 0.05  # how far a row's probabilities may sum from 1
_LEAST_KAPPA = 0.3  # with the answers, of a column of labels. Chance gives 0, and a copy 1
_FEWEST_CELLS = 10  # on which a column is judged
_LONGEST_NAME = 200
_ASKS_FOR_A_VERDICT = re.compile(r"(?<![a-z])(correct|verdict|approved)(?![a-z])", re.IGNORECASE)


def sample_of(table: Table, columns: Sequence[int]) -> dict[int, Labels]:
    """Return the first cells of each column, as text."""
    block = Block.joined(list(islice(table.read([], columns), _SAMPLED_BLOCKS)))
    return dict(zip(columns, block.texts.T, strict=True))


def with_probabilities_alone(sheet: Sheet, shown: Collection[str], logits: bool) -> Sheet:
    """Return a sheet that has no answers, with only its classes' columns as features.

    Text beside them is left out. A sheet that has no such columns is refused.
    """
    table = sheet.table
    if not table.named or not sheet.features:
        return sheet
    shown_columns = set(map(table.find, shown))
    columns = [at for at in sheet.features if at not in shown_columns] or sheet.features
    first = next(table.read([], columns)).texts[:_SAMPLED_ROWS]
    cells = dict(zip(columns, first.T, strict=True))
    words = [at for at in columns if _is_mostly_words(cells[at])]
    numbers = [at for at in columns if at not in words]
    names = [table.columns[at] for at in numbers]
    sums = sum((_numbers(cells[at]) for at in numbers), np.zeros(len(first)))
    is_off = np.abs(sums - 1) > _ROUNDING
    sum_to_one = len(numbers) > 1 and is_off.sum() <= np.isfinite(sums).sum() / 2
    classes = set(map(answer_key, [*names, *bare_names(names)]))
    answers = [at for at in words if _names_classes(cells[at], classes)]
    answers += [at for at in words if folded(table.columns[at]) == "label"]
    answers += [at for at in columns if _is_named_as_answer(table.columns[at], cells[at])]

    if answers and len(columns) > 1 and (words or is_off.any()):
        _refuse_answers(table, table.columns[answers[0]], has_probabilities=len(numbers) > 1)
    if words and not (sum_to_one or (logits and len(numbers) > 1)):
        if answers:
            _refuse_answers(table, table.columns[answers[0]], has_probabilities=False)
        way_out = NAME_BOTH
        if numbers and not any(map(is_plain_score, names)):
            way_out += " Or, beside classes' probabilities, pass over the rest with --ignore."
        raise unreadable_log_error(table, "no column is known to hold its answers", way_out)
    if len(numbers) > 1 and not (sum_to_one or logits):
        raise unreadable_log_error(
            table,
            f"it has no known column of answers, and a row sums to {sums[is_off][0]:.4g}, not 1",
            f"{NAME_BOTH} Or pass over what is no class's probability with --ignore. If these are "
            "logits, pass --logits.",
        )
    return replace(sheet, features=numbers)


def _refuse_answers(table: Table, name: str, has_probabilities: bool) -> None:
    if has_probabilities:
        raise unreadable_log_error(
            table,
            f"the column {name!r} may hold the model's answers, or the true labels",
            f"If it is the model's likeliest class, pass over it with --ignore {name}: the "
            "probabilities say that too. If it is the truth, name it with --label. If the model "
            "chose otherwise, give --prediction, and its score with --confidence.",
        )
    raise unreadable_log_error(
        table,
        f"no column is known to say how sure the model was of {name!r}",
        f"{NAME_BOTH} If it gave no confidence, --prediction alone will do.",
    )


def _is_named_as_answer(name: str, cells: Labels) -> bool:
    is_named = is_prediction(name) or folded(name) == "label"
    return is_named and not (_numbers(cells) % 1 > 0).any()


def _is_mostly_words(cells: Labels) -> bool:
    filled = list(filter(None, cells))
    return sum(map(is_word, filled)) > len(filled) / 2


def _numbers(cells: Labels) -> Floats:
    """Return cells as numbers, with NaN for any other. Only a sample is read so loosely."""
    texts = map(plain_number, cells)
    return np.array([float(text) if is_number(text) else np.nan for text in texts])


def _names_classes(cells: Labels, classes: set[str]) -> bool:
    keys = _keys(cells[cells != ""])
    return sum(key in classes for key in keys) > len(keys) / 2


def _keys(cells: Labels) -> Labels:
    key_of = {cell: answer_key(cell) if len(cell) <= _LONGEST_NAME else cell for cell in set(cells)}
    return np.array([key_of[cell] for cell in cells], dtype=object)


def probability_columns(
    table: Table, others: Sequence[int], classes: Collection[str]
) -> dict[str, str]:
    """Return, by class, the columns that hold probabilities and are named as in prob_CLASS."""
    names = {table.columns[at]: at for at in others}
    for found in columns_named_by_class(names, classes):
        first = next(table.read([], [names[name] for name in found])).texts[:_SAMPLED_ROWS]
        pairs = zip(found.items(), first.T, strict=True)
        if columns := {label: name for (name, label), cells in pairs if _are_shares(cells)}:
            return columns
    return {}


def _are_shares(cells: Labels) -> bool:
    return not any(map(is_word, cells)) and not (np.abs(_numbers(cells) - 0.5) > 0.501).any()


def refuse_verdicts(table: Table, columns: Sequence[int], has_truth: bool) -> None:
    """Refuse a column that says of some rows that their label is wrong.

    Beside true labels, a column such as `correct` with yes and no only repeats what they tell.
    """
    for at, cells in sample_of(table, columns[:_MOST_JUDGED]).items():
        asks_for_one = not has_truth and bool(_ASKS_FOR_A_VERDICT.search(table.columns[at]))
        if holds_verdicts(cells, may_be_yes_or_no=asks_for_one):
            raise ValueError(
                f"{table.place}: the column {table.columns[at]!r} holds verdicts, such as accept "
                "and reject, so some labels are known to be wrong. Correct those, or pass over "
                f"the column with --ignore {table.columns[at]}."
            )


def holds_verdicts(cells: Labels, may_be_yes_or_no: bool = False) -> bool:
    """Whether every filled cell is a verdict, and some object."""
    verdicts = set()
    for cell in filter(None, set(cells)):
        verdicts.add(verdict_of(cell, may_be_yes_or_no))
        if None in verdicts:
            return False
    return False in verdicts


def rivals_of(table: Table, column: int, others: Sequence[int]) -> list[str]:
    """Return the other columns that agree with a column of labels far above chance, not always."""
    sample = sample_of(table, [column, *others[:_MOST_JUDGED]])
    labels = _keys(sample.pop(column))
    rivals = []
    for at, cells in sample.items():
        rows = (cells != "") & (labels != "")
        if rows.sum() >= _FEWEST_CELLS and _LEAST_KAPPA < _kappa(labels[rows], cells[rows]) < 1:
            rivals.append(table.columns[at])
    return rivals


def _kappa(keys: Labels, cells: Labels) -> float:
    """Return Cohen's kappa between some labels' keys and another column."""
    other_keys = _keys(cells)
    counts = Counter(other_keys)
    chance = sum(n * counts[key] for key, n in Counter(keys).items()) / len(keys) ** 2
    return float((np.mean(keys == other_keys) - chance) / (1 - chance)) if chance < 1 else 1.0


def rivals_error(table: Table, taken: str, role: str, rivals: list[str]) -> ValueError:
    return ValueError(
        f"{table.place}: the column {taken!r} would be taken as {role}, but {listed(rivals)} "
        "holds labels too, which differ from it in some rows. Name the model's with --prediction "
        "and the true ones with --label, or pass over a column with --ignore. To have reviewers "
        "see it, name it with --show."
    )
