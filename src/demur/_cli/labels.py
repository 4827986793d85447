"""The command that records a file of labels in a state."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress
from demur._cli.options import Flags
from demur._data.source import Source

if TYPE_CHECKING:
    from demur._files.later_labels import LabelFile
    from demur._stream.stream import Stream

commands = Typer()
_QUICK_LABELS = 20_000  # are recorded before anyone looks for a sign of life


@commands.command(epilog="Example: demur label log.state round.xlsx --by ann")
@command
def label(
    summary: Summary,
    state: o.StateFile,
    labels: Annotated[Path, Argument(help="Ids with their true labels, in any order.")],
    columns: Annotated[Source, Flags(o.COLUMNS, only=("id", "label", "ignore", "encoding"))],
    header: o.HasHeader = None,
    by: Annotated[
        str | None, Option(metavar="NAME", help="Whose labels these are, or the column of names.")
    ] = None,
    new_class: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="A class that is meant, though it looks like a slip. Repeatable."
        ),
    ] = None,
    give_up: Annotated[
        bool,
        Option(
            "--give-up",
            help="Give up waiting rows with an empty label. An adaptive gate counts them as wrong.",
        ),
    ] = False,
) -> None:
    """Record true labels in a state. A person's second label for a row corrects their first."""
    from demur._cli.state_summaries import say_audit
    from demur._files.inputs import Inputs
    from demur._files.later_labels import read_labels
    from demur._stream.opening import reopen_stream
    from demur._stream.refit import contest

    with progress() as stage, reopen_stream(state, write=True) as stream:
        source = replace(stream.source, id=stream.id_column)
        file = read_labels(Inputs([], labels, columns, header).for_model(source), columns.label)
        if len(file.labels) > _QUICK_LABELS:
            stage("Recording")
        with stream.transaction():
            counts = _record_file(stream, file, by, new_class or [], give_up, bool(columns.label))
        if job := stream.begin_refit():
            stage("The labels are stored. Refitting")
            stream.conclude_refit(job, contest(job))
        facts = stream.status()
        agree = stream.agree

    whose = f", by the names in {counts['name_column']!r}" if counts["name_column"] else ""
    recorded = (
        f"Recorded {counts['recorded']:,} labels from the column {file.label_column!r}{whose}, and "
        f"corrected {counts['corrected']:,}. {counts['repeated']:,} were known already, and "
        f"{counts['empty']:,} were empty."
    )
    if agree > 1:
        recorded += f" A row counts as labelled once {agree} people agree on it."
    summary.say(
        "\n".join([recorded, *facts["summary"]]),
        **counts,
        adaptive=facts["adaptive"],
        review=facts["review"],
    )
    say_audit(summary, facts["audit"])


def _record_file(
    stream: "Stream",
    file: "LabelFile",
    by: str | None,
    new_classes: list[str],
    give_up: bool,
    is_named: bool,
) -> dict[str, Any]:
    """Check a file against the ledger, record its labels, and return the counts."""
    import numpy as np

    from demur._stream.voting import Labelling

    if stream.id_column is None:
        file = _by_row_numbers(file, stream.written_columns())
    if file.ids is None and file.stream_rows is None:
        raise ValueError(
            f"{file.place} has no column of ids, and no stream_row. Name the ids with --id."
        )
    class_list = stream.class_list().with_exactly(new_classes)
    known = stream.written_columns()
    name_column = file.name_column(by, known)
    answers = np.array(stream.answers_for(file.ids, file.stream_rows), dtype=object)
    file = file.out_of_lists([*class_list.names, *answers])
    is_labelled = class_list.without_gaps(file.labels.tolist()) != ""
    file.check_nothing_passed_over(answers, class_list, {*known, name_column or ""}, is_named)
    is_kept = is_labelled | give_up
    if not is_kept.any():
        raise ValueError(
            f"{file.place} has no label in its column {file.label_column!r}: every one is empty "
            "or NA. Fill it in, or name another with --label."
        )

    kept = file.take(is_kept)
    entries = stream.entries_for_labels(kept.ids, kept.stream_rows, kept.others)
    # An empty cell gives up no row that has a label already, or that needs none.
    needs_label = np.array([entry.is_waiting or entry.is_held for entry in entries])
    is_vote = is_labelled[is_kept] | needs_label
    kept = kept.take(is_vote)
    labelling = Labelling(
        entries=list(compress(entries, is_vote)),
        labels=kept.labels.tolist(),
        names=_labellers(kept, by, name_column),
        new_classes=new_classes,
        file_rows=kept.rows.tolist(),
    )
    counts = stream.record_labels(labelling)
    return counts | {"empty": len(file.labels) - len(kept.labels), "name_column": name_column}


def _by_row_numbers(file: "LabelFile", shown: set[str]) -> "LabelFile":
    """Return the file for a state without ids, in which the user's own must not pass for any."""
    if file.id_column is None and file.stream_rows is not None:
        return file
    if file.id_column == "stream_row" or (file.id_column == "id" and "id" not in shown):
        return file  # as demur itself writes the numbers
    if file.id_column and file.ids is not None and file.stream_rows is not None:
        return replace(file, ids=None, others=file.others | {file.id_column: file.ids})
    raise ValueError(
        f"The rows of this state have no ids, since it was made without --id. So {file.place} "
        "needs the column stream_row, as `demur export` writes it. To label by ids of your own, "
        "start a new state with --id."
    )


def _labellers(file: "LabelFile", by: str | None, name_column: str | None) -> list[str]:
    """Return who gave each label. Where the flag and the file both say, they must agree."""
    from demur._core.spelling import folded
    from demur._review.votes import checked_name, person

    if name_column is None:
        return [checked_name(by)] * len(file.labels)
    flagged = None if folded(by or "") in ("", folded(name_column)) else checked_name(by)
    names = file.others[name_column].tolist()
    for row, name in zip(file.rows.tolist(), names, strict=True):
        place = f"{file.place}, row {row}: the column {name_column!r}"
        if name and flagged and person(name) != person(flagged):
            raise ValueError(
                f"{place} says {name!r}, and --by says {flagged!r}. Leave out --by, or give "
                f"--ignore {name_column}."
            )
        if not (name or flagged) and any(names):
            raise ValueError(f"{place} is empty. Say whose label it is.")
    return [checked_name(name or flagged) for name in names]
