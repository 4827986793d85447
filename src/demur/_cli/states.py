"""The commands that look after a state: status, export and prune."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress
from demur._cli.options import Flags
from demur._data.source import Source

commands = Typer()
_EVENTS_TOLD = 20
_QUICK_ROWS = 20_000  # are written before anyone looks for a sign of life


@commands.command(epilog="Example: demur status line.state -o status.html")
@command
def status(
    summary: Summary,
    state: o.StateFile,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write it as an HTML page.")
    ] = None,
) -> None:
    """Say how a stream stands: rows accepted, labels, the audit, quarantines and swaps."""
    from demur._cli.state_summaries import (
        say_agreement,
        say_audit,
        say_drift,
        say_segments,
        say_shares,
    )
    from demur._core.paths import check_outputs
    from demur._stream.opening import reopen_stream
    from demur._stream.quarantine import told_events

    check_outputs([output], [state])
    with reopen_stream(state, write=False) as stream:
        with stream.transaction(write=False):
            facts = stream.status()
            overview = stream.overview(facts)
            if output:
                from demur._reports.stream_pages import write_status

                write_status(output, stream)
        events = told_events(stream.events(), stream.source.recording)
        can_quarantine = stream.can_quarantine

    if not (facts["review"] or facts["stopped"]):
        summary.say(f"{overview['headline']} {overview['estimate']}".strip())
    summary.say("\n".join(facts["summary"]), overview=overview)
    say_segments(summary, facts["review"])
    say_shares(summary, overview["shares"])
    say_agreement(summary, overview["agreement"])
    say_audit(
        summary, facts["audit"], has_estimate=bool(overview["error"] and not facts["stopped"])
    )
    if len(facts["models"]) > 1 and not facts["review"]:
        for model in facts["models"]:
            outcome = f" {model['audit']['lines'][0]}" if model["audit"] else ""
            summary.say(
                f"From row {model['from_row']:,}: {model['certificate']} "
                f"({model['cause']}).{outcome}"
            )
    if (can_quarantine or events) and not facts["review"]:
        summary.say("\n".join(events[-_EVENTS_TOLD:] or ["Nothing was quarantined."]))
    if facts["adaptive"]:  # otherwise the summary has said it
        say_drift(summary, facts["drift"], adaptive=True)
    summary.facts |= facts
    if output:
        summary.say(f"Wrote {output}.", output=str(output))


@commands.command(epilog="Example: demur export line.state --waiting -o round.xlsx")
@command
def export(
    summary: Summary,
    state: o.StateFile,
    output: o.Output,
    labelled: Annotated[
        bool, Option("--labelled", help="The labelled rows, as `demur fit` reads them.")
    ] = False,
    waiting: Annotated[
        bool,
        Option("--waiting", help="The rows that wait for a person, with an empty column truth."),
    ] = False,
    held: Annotated[
        bool, Option("--held", help="Likewise, the rows that an adaptive gate holds.")
    ] = False,
    by: Annotated[
        str | None, Option(metavar="NAME", help="Of those, the rows that need this person's vote.")
    ] = None,
    suggestions: Annotated[
        bool, Option("--suggestions", help="Show the model's answers, which people tend to copy.")
    ] = False,
) -> None:
    """Write a state's decisions with their labels, or the rows that wait for one."""
    from demur._core.paths import check_output
    from demur._files.results import check_results_path, write_results
    from demur._review.statements import facts_of, statement_without
    from demur._review.votes import checked_name
    from demur._stream.ledger import Selection
    from demur._stream.opening import reopen_stream

    if labelled + waiting + held > 1:
        raise ValueError("Give only one of --labelled, --waiting and --held.")
    if (by or suggestions) and not (waiting or held):
        raise ValueError("--by and --suggestions are for rows to label: give --waiting too.")
    is_workbook = output.suffix.lower() == ".xlsx" and (waiting or held)
    if not is_workbook:
        check_results_path(output)
    check_output(output, [state])
    selection: Selection = (
        "labelled" if labelled else "round" if waiting else "held" if held else "all"
    )
    n_rows = 0

    def counted(batches: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        nonlocal n_rows
        for batch in batches:
            n_rows += len(next(iter(batch.values())))
            if n_rows > _QUICK_ROWS:
                stage("Writing", detail=f"({n_rows:,} rows)")
            yield batch

    with (
        progress() as stage,
        reopen_stream(state, write=False) as stream,
        stream.transaction(write=False),
    ):
        batches = counted(
            stream.export(selection, None if by is None else checked_name(by), suggestions)
        )
        if is_workbook:
            from demur._files.round_workbook import write_round

            class_list = stream.class_list()
            write_round(output, batches, [] if class_list.is_free else class_list.names)
        else:
            write_results(output, batches)
        review = stream.review
        n_erased = stream.count_erased() if review else 0
        n_waiting = stream.progress.waiting

    summary.say(f"Wrote {n_rows:,} rows to {output}.", rows=n_rows, output=str(output))
    if waiting and by and n_waiting and not n_rows:
        summary.say(f"{by} has voted on all {n_waiting:,} rows that wait. They need someone else.")
    if review and not waiting:
        statement = statement_without(review, n_erased)
        summary.say(statement, review=facts_of(review) | {"statement": statement}, erased=n_erased)
    if labelled:
        summary.say("They are no random sample: train on them, but certify on other rows.")


@commands.command(
    epilog="Examples:\n\n"
    "demur prune line.state --keep 100000\n\n"
    "demur prune line.state --ids to_erase.csv"
)
@command
def prune(
    summary: Summary,
    state: o.StateFile,
    columns: Annotated[Source, Flags(o.COLUMNS, only=("id", "encoding"))],
    keep: Annotated[
        int | None, Option(min=0, metavar="N", help="How many of the newest rows stay.")
    ] = None,
    ids: Annotated[
        Path | None, Option(metavar="FILE", help="Or erase the rows that have these ids.")
    ] = None,
) -> None:
    """Forget a stream's old rows, or erase someone's. No verdict changes."""
    from demur._files.id_lists import read_ids
    from demur._files.inputs import Inputs
    from demur._stream.opening import reopen_stream
    from demur._stream.repeated_ids import ids_as_text

    with reopen_stream(state, write=True) as stream:
        column = names = None
        if ids:
            roles = stream.source.group, stream.source.device, stream.segment_column
            others = {*stream.written_columns(), *filter(None, roles)}
            column, cells = read_ids(Inputs([ids], None, columns, None), stream.id_column, others)
            names = ids_as_text(cells)
        pruned = stream.prune(keep, names)
        has_refit = stream.is_refitted
        is_review = bool(stream.review)
    summary.facts |= {"pruned": pruned.rows, "waiting": pruned.waiting, "held": pruned.held}
    if ids:
        by_column = f", by the column {column!r}" if column else ""
        summary.say(f"Erased {pruned.rows:,} rows{by_column}.")
        return
    if is_review:
        summary.say(
            f"Forgot the readings and context of {pruned.rows:,} rows. Their ids and labels stay."
        )
        return
    summary.say(f"Pruned {pruned.rows:,} rows. Audits that wait for a label stay.")
    if has_refit:
        summary.say("The refitted model stays too, with what it has learnt from them.")
