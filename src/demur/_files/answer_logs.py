"""Which columns of which files hold each model's answers and scores, and how they are read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from demur._core.arrays import dense
from demur._core.checks import listed
from demur._core.notes import warn
from demur._core.spelling import as_text, folded
from demur._core.strict_json import parsed_cell
from demur._data.answer_columns import LONE_MODEL, TOP_TOKENS, answer_columns, is_plain_score
from demur._data.answers import Answers, holds_scored_answers, is_percentage
from demur._data.output_layout import ModelLayout, OutputLayout
from demur._files.dataset import Batch, Dataset, Pick
from demur._files.log_errors import unnamed_columns_error
from demur._files.outputs import ABSENT_MODEL
from demur._files.roles import Sheet, named_columns, names_of_files, with_data

_MOST_SEARCHED = 100  # columns, and rows, for a list of answers and scores
_PROBABILITY = "probability column "  # begins the name of each among a dataset's parts


def choose_answers(
    sheets: Sequence[Sheet], prediction: str | None, confidence: str | None
) -> dict[str, Pick]:
    """Return each model's columns of answers and of scores, if the files have any."""
    data = with_data(sheets)
    files = names_of_files(data) if len(data) > 1 else [LONE_MODEL]
    picks = {}
    for (number, sheet), file in zip(data.items(), files, strict=True):
        # A log's column "label" is the model's, though the true labels' file may have one too.
        columns = sorted({*sheet.features, *_label_namesake(sheet)})
        names = [sheet.table.columns[column] for column in columns]
        models = answer_columns(names, prediction, confidence)
        if not models and (prediction or confidence):
            raise unnamed_columns_error(sheet.table, prediction, confidence)
        for name, places in models.items():
            picks[name or file] = Pick(number, [columns[place] for place in places])
    return picks


def lone_column_of_scored_answers(sheets: Sequence[Sheet], confidence: str | None) -> str | None:
    """Return the one column whose cells hold answers with their scores, if no other has answers."""
    data = list(with_data(sheets).values())
    if len(data) > 1 or not data[0].table.named:
        return None
    table = data[0].table
    columns = sorted({*data[0].features, *_label_namesake(data[0])} - {*data[0].roles.values()})
    names = [table.columns[at] for at in columns]
    if answer_columns(names, None, confidence):
        return None
    if confidence:
        columns = [at for at in columns if at == table.find(confidence)]
    if not 0 < len(columns) <= _MOST_SEARCHED:
        return None
    first = next(table.read([], columns)).texts
    found = {
        table.columns[at]
        for row in first[:_MOST_SEARCHED]
        for at, cell in zip(columns, row, strict=True)
        if holds_scored_answers(cell)
    }
    return found.pop() if len(found) == 1 else None


def _label_namesake(sheet: Sheet) -> list[int]:
    return [at] if sheet.table.named and (at := sheet.table.find("label")) is not None else []


def is_taken_as_truth(sheets: Sequence[Sheet], pick: Pick) -> bool:
    return sheets[pick.sheet].roles.get("label") == pick.columns[0]


def column_names_of(
    sheets: Sequence[Sheet], picks: Mapping[str, Pick | None]
) -> dict[str, list[str]]:
    return {
        name: [sheets[pick.sheet].table.columns[column] for column in pick.columns]
        for name, pick in picks.items()
        if pick
    }


def answers_in(sheets: list[Sheet], layout: ModelLayout) -> dict[str, list[str]] | None:
    """Return the columns of answers, for a model that was certified in Python."""
    given = column_names_of(sheets, choose_answers(sheets, layout.prediction, layout.confidence))
    if isinstance(layout, OutputLayout):  # then a column such as "score" is a class's
        given = {
            name: names
            for name, names in given.items()
            if names[1:] == [] or is_plain_score(names[1])
        }
    main = layout.names[layout.main]
    if len(given) == 1 and (layout.n_models == 1 or LONE_MODEL in given):
        given = {main: next(iter(given.values()))}
    if main not in given:
        return None
    return {name: given.get(name, [f"{name}_answer"]) for name in layout.names}


def find_answers(
    sheets: Sequence[Sheet], columns: Mapping[str, Sequence[str]], layout: ModelLayout
) -> dict[str, Pick | None]:
    data = with_data(sheets)
    main = layout.names[layout.main]
    picks: dict[str, Pick | None] = {}
    for name, needed in columns.items():
        holders = [
            number
            for number, sheet in data.items()
            if all(sheet.table.find(column) is not None for column in needed)
        ]
        is_shared = list(columns.values()).count(needed) > 1
        if is_shared and len(data) > 1:  # then the files' names tell the models apart
            files = dict(zip(map(folded, names_of_files(data)), data, strict=True))
            holders = [number for number in holders if number == files.get(folded(name))]
        elif is_shared and name != main:
            holders = []
        if holders:
            picks[name] = Pick(holders[0], named_columns(data[holders[0]], needed))
        elif len(columns) == 1:
            picks[name] = _under_other_names(sheets, needed)
        elif name == main:
            raise ValueError(f"No file has the main model's columns, {listed(needed)}.")
        else:
            _refuse_answers_without_scores(data, needed)
            warn(f"No file has the answers of {name!r}, so it is absent.")
            picks[name] = None
    return picks


def _under_other_names(sheets: Sequence[Sheet], needed: Sequence[str]) -> Pick:
    """Return a lone model's columns under other usual names, if those leave the scale clear."""
    for name, pick in (picks := choose_answers(sheets, None, None)).items():
        names = column_names_of(sheets, picks)[name]
        if len(picks) == 1 and len(names) == len(needed) and all(map(is_plain_score, names[1:])):
            return pick
    number, sheet = next(iter(with_data(sheets).items()))
    return Pick(number, named_columns(sheet, needed))


def _refuse_answers_without_scores(data: Mapping[int, Sheet], needed: Sequence[str]) -> None:
    for sheet in data.values():
        if sheet.table.find(needed[0]) is not None:
            named_columns(sheet, needed)


def answer_dataset(
    sheets: Sequence[Sheet], picks: Mapping[str, Pick | None], roles: Sequence[str]
) -> Dataset:
    """Return a dataset that reads scores as numbers, and answers and tokens as text."""
    sheets = [replace(sheet, roles=dict(sheet.roles)) for sheet in sheets]
    scores: dict[str, Pick | None] = dict.fromkeys(picks)
    text_roles = []
    answer_roles = []
    for name, pick in picks.items():
        if pick is None:
            continue
        sheet = sheets[pick.sheet]
        if is_taken_as_truth(sheets, pick):
            del sheet.roles["label"]
        numbers = []
        for place, column in enumerate(pick.columns):
            has_tokens = folded(sheet.table.columns[column]).endswith(TOP_TOKENS)
            first = sheet.table.first_filled(column)
            has_tokens |= holds_scored_answers(first)
            if place and not has_tokens and not is_percentage(first):
                numbers.append(column)
            else:
                sheet.roles[_role(name, place)] = column
                text_roles.append(_role(name, place))
                answer_roles += [] if has_tokens else [_role(name, place)]
        scores[name] = Pick(pick.sheet, numbers)
    return Dataset(sheets, scores, [*roles, *text_roles], ABSENT_MODEL, short_texts=answer_roles)


def reading_probabilities(dataset: Dataset, model: str, names: Iterable[str]) -> Dataset:
    """Return a dataset that also reads those of these columns that the model's file has."""
    pick = dataset.picks[model]
    if pick is None:
        return dataset
    found = {name: dataset.sheets[pick.sheet].table.find(name) for name in names}
    added = {
        _PROBABILITY + name: Pick(pick.sheet, [at]) for name, at in found.items() if at is not None
    }
    return replace(dataset, picks=dataset.picks | added) if added else dataset


def answer_role(model: str) -> str:
    return _role(model, 0)


def with_lists_of_one_unwrapped(batch: Batch) -> Batch:
    """Return it with the label cat for ["cat"], unless the models answer with lists too."""
    said = (cells for role, cells in batch.texts.items() if role.startswith(answer_role("")))
    first = (next(filter(None, cells), "") for cells in said)
    if any(isinstance(parsed_cell(c), list) and not holds_scored_answers(c) for c in first):
        return batch
    labels = batch.texts["label"].copy()
    for row, cell in enumerate(map(parsed_cell, labels)):
        if isinstance(cell, list) and len(cell) > 1:
            raise ValueError(
                f"Data row {row + 1} has several true labels, {listed(cell)}. Keep one."
            )
        if isinstance(cell, list):
            labels[row] = as_text(cell[0]) if cell else ""
    return replace(batch, texts=batch.texts | {"label": labels})


def _role(model: str, place: int) -> str:
    return f"{'tokens' if place else 'answer'} of {model}"


def answers_of(
    batch: Batch, dataset: Dataset, columns: Mapping[str, Sequence[str]]
) -> dict[str, Answers | None]:
    """Return each model's answers as ModelReference takes them."""
    answers: dict[str, Answers | None] = dict.fromkeys(columns)
    beside = {
        name.removeprefix(_PROBABILITY): dense(part)[:, 0]
        for name, part in batch.parts.items()
        if name not in columns and part is not None
    }
    for name, names in columns.items():
        if (scores := batch.parts[name]) is None:
            continue
        said = batch.texts[_role(name, 0)]
        cells = [said if (said == "").any() else dataset.as_stored(_role(name, 0), said)]
        if names[1:]:
            cells.append(scores[:, 0] if scores.shape[1] else batch.texts[_role(name, 1)])
        given = Answers.of_columns(dict(zip(names, cells, strict=True)))
        answers[name] = replace(given, beside=beside)
    return answers
