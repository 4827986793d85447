"""The commands for what follows decisions: audit, label, status, export and prune."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress
from demur._cli.options import Flags
from demur._data.source import Source

if TYPE_CHECKING:
    from demur._core.arrays import Labels
    from demur._files.decisions import Decisions
    from demur._gate.certificate import Certificate
    from demur._gate.predictor import Predictor
    from demur._stream.verdict import Verdict


commands = Typer()
_EVENTS_TOLD = 20


@commands.command(epilog="Example: demur audit model.demur decisions.csv --labels checked.csv")
@command
def audit(
    summary: Summary,
    path: o.ModelFile,
    decisions: Annotated[Path, Argument(help="The file that `demur predict` wrote.")],
    labels: Annotated[Path, Option(metavar="FILE", help="True labels that came later.")],
    columns: Annotated[Source, Flags(o.COLUMNS, only=("id", "label", "group"))],
    header: o.HasHeader = None,
) -> None:
    """Test the bound on later labels. The exit status is 3 if it is refuted."""

    from demur._cli.models import load_fitted
    from demur._cli.summaries import say_audit
    from demur._core.labels import is_open, labels_as_classes
    from demur._files.decisions import labels_for, read_decisions
    from demur._files.inputs import Inputs
    from demur._files.labels import as_classes
    from demur._gate.estimator import predictor_of

    predictor = predictor_of(load_fitted(path))
    certificate = predictor.certificate
    if certificate is None:
        raise ValueError(f"{path} is not certified, so there is no bound to audit.")
    if labels.resolve() == decisions.resolve() and columns.label in (None, "label"):
        raise ValueError("The labels are in the decisions file: name their column with --label.")
    inputs = Inputs([], labels, columns, header).for_model(predictor.source)
    decided = read_decisions(decisions, inputs.source, certificate.id)
    if certificate.segments and decided.segment is None:
        raise ValueError(f"{decisions} has no column 'segment', by which this model's bounds go.")
    if columns.id and not decided.has_ids:
        raise ValueError(f"{decisions} has no id column {columns.id!r}.")

    classes = predictor.scorer.classes
    truth, groups = labels_for(decided, inputs, columns.label, classes)
    groups = groups if decided.groups is None else decided.groups
    if columns.group and groups is None:
        raise ValueError(f"Neither the decisions nor the labels have the column {columns.group!r}.")
    truth = labels_as_classes(truth, predictor.class_list, classes)
    if not is_open(classes):  # a referred row may have no label
        as_classes(decided.label[decided.accepted], classes, " Is this the model that decided?")

    verdict = _verdict(certificate, predictor, decided, truth, groups)
    say_audit(summary, verdict.facts)
    summary.facts |= summary.facts.pop("audit")
    summary.exit_status = 3 if verdict.broken else 0


def _verdict(
    certificate: "Certificate",
    predictor: "Predictor",
    decided: "Decisions",
    truth: "Labels",
    groups: "Labels | None",
) -> "Verdict":
    import numpy as np

    from demur._core.labels import outcome_codes
    from demur._stream.sampling import NO_MARKING, DecidedRows
    from demur._stream.verdict import segment_numbers, verdict_on

    classes = predictor.scorer.classes
    n_rows = len(truth)
    numbers = np.arange(n_rows) if decided.order is None else decided.order
    rows = DecidedRows(
        numbers - numbers.min() + 1,
        *outcome_codes(decided.label, truth, classes, predictor.class_list),
        decided.accepted,
        np.full(n_rows, NO_MARKING) if decided.marked is None else decided.marked.astype(int),
        segment_numbers(certificate, decided.segment, n_rows),
    )
    order = np.argsort(numbers)
    groups = None if groups is None else groups[order]
    score = None if decided.order is None or decided.score is None else decided.score[order]
    return verdict_on(certificate, classes, rows.take(order), decided.names[order], groups, score)


@commands.command(epilog="Example: demur label line.state checked.csv")
@command
def label(
    summary: Summary,
    state: o.StateFile,
    labels: Annotated[Path, Argument(help="Ids with their true labels, in any order.")],
    columns: Annotated[Source, Flags(o.COLUMNS, only=("id", "label"))],
    header: o.HasHeader = None,
    give_up: Annotated[
        bool,
        Option(
            "--give-up",
            help="Give up the rows whose label is empty. An adaptive gate counts them as wrong.",
        ),
    ] = False,
) -> None:
    """Record true labels in a stream's state. A second label replaces the first."""
    import numpy as np

    from demur._cli.summaries import say_audit
    from demur._core.labels import has_label
    from demur._files.inputs import Inputs
    from demur._files.later_labels import has_rival_columns, read_labels, refuse_echoed_labels
    from demur._stream.opening import reopen_stream
    from demur._stream.refit import contest

    with progress() as stage, reopen_stream(state, write=True) as stream:
        predictor = stream.predictor
        classes = predictor.scorer.classes
        inputs = Inputs([], labels, columns, header).for_model(predictor.source)
        place, texts = read_labels(inputs, columns.label, ["id", "stream_row"], needs_ids=True)
        if has_rival_columns(texts):
            refuse_echoed_labels(place, texts, stream.answers_for(texts["id"].tolist()), classes)
        is_labelled = has_label(texts["label"], predictor.class_list.names)
        rows = is_labelled | give_up
        if not rows.any():
            raise ValueError(f"{place} has no label: every one is empty or NA.")

        truth = np.where(is_labelled, texts["label"], "")[rows].tolist()
        numbers = texts["stream_row"][rows].tolist() if "stream_row" in texts else None
        counts = stream.record_labels(texts["id"][rows].tolist(), truth, numbers)
        if job := stream.begin_refit():
            stage("The labels are stored. Refitting")
            stream.conclude_refit(job, contest(job))
        facts = stream.status()

    n_empty = int((~rows).sum())
    recorded = (
        f"Recorded {counts['recorded']:,} labels, and corrected {counts['corrected']:,}. "
        f"{counts['repeated']:,} were known already, and {n_empty:,} were empty."
    )
    summary.say(
        "\n".join([recorded, *facts["summary"]]),
        **counts,
        empty=n_empty,
        adaptive=facts["adaptive"],
        review=facts["review"],
    )
    say_audit(summary, facts["audit"])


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
    from demur._cli.summaries import say_audit, say_drift
    from demur._core.paths import check_outputs
    from demur._reports.stream_pages import write_status
    from demur._stream.opening import reopen_stream
    from demur._stream.quarantine import told_events

    check_outputs([output], [state])
    with reopen_stream(state, write=False) as stream:
        with stream.transaction(write=False):
            facts = stream.status()
            overview = stream.overview(facts)
            if output:
                write_status(output, stream)
        events = stream.events()
        can_quarantine = stream.can_quarantine

    if not (facts["review"] or facts["stopped"]):
        summary.say(f"{overview['headline']} {overview['estimate']}".strip())
    summary.say("\n".join(facts["summary"]), overview=overview)
    say_audit(summary, facts["audit"])
    if len(facts["models"]) > 1 and not facts["review"]:
        for model in facts["models"]:
            outcome = f" {model['audit']['lines'][0]}" if model["audit"] else ""
            summary.say(
                f"From row {model['from_row']:,}: {model['certificate']} "
                f"({model['cause']}).{outcome}"
            )
    if (can_quarantine or events) and not facts["review"]:
        summary.say("\n".join(told_events(events)[-_EVENTS_TOLD:] or ["Nothing was quarantined."]))
    if facts["adaptive"]:  # otherwise the summary has said it
        say_drift(summary, facts["drift"], adaptive=True)
    summary.facts |= facts
    if output:
        summary.say(f"Wrote {output}.", output=str(output))


@commands.command(epilog="Example: demur export line.state --waiting -o to_label.csv")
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
) -> None:
    """Write a stream's decisions with their labels, as CSV, TSV, JSON Lines or Parquet."""
    from demur._core.paths import check_output
    from demur._files.results import check_results_path, write_results
    from demur._stream.ledger import Selection
    from demur._stream.opening import reopen_stream

    if labelled + waiting + held > 1:
        raise ValueError("Give only one of --labelled, --waiting and --held.")
    check_results_path(output)
    check_output(output, [state])
    selection: Selection = (
        "labelled" if labelled else "waiting" if waiting else "held" if held else "all"
    )
    n_rows = 0

    def counted(batches: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        nonlocal n_rows
        for batch in batches:
            n_rows += len(next(iter(batch.values())))
            yield batch

    with reopen_stream(state, write=False) as stream, stream.transaction(write=False):
        write_results(output, counted(stream.export(selection)))
        review = stream.review
        n_erased = stream.count_erased() if review else 0

    summary.say(f"Wrote {n_rows:,} rows to {output}.", rows=n_rows, output=str(output))
    if review and not waiting:
        statement = review.statement_without(n_erased)
        summary.say(statement, review=review.facts | {"statement": statement}, erased=n_erased)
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
    columns: Annotated[Source, Flags(o.COLUMNS, only=("id",))],
    keep: Annotated[
        int | None, Option(min=0, metavar="N", help="How many of the newest rows stay.")
    ] = None,
    ids: Annotated[
        Path | None, Option(metavar="FILE", help="Or erase the rows that have these ids.")
    ] = None,
) -> None:
    """Forget a stream's old rows, or erase someone's. No verdict changes."""
    from demur._files.inputs import Inputs
    from demur._files.later_labels import read_ids
    from demur._stream.opening import reopen_stream
    from demur._stream.repeated_ids import ids_as_text

    with reopen_stream(state, write=True) as stream:
        names = (
            read_ids(Inputs([ids], None, columns, None).for_model(stream.source)) if ids else None
        )
        pruned = stream.prune(keep, None if names is None else ids_as_text(names))
        has_refit = stream.is_refitted
        is_review = bool(stream.review)
    summary.facts |= {"pruned": pruned.rows, "waiting": pruned.waiting, "held": pruned.held}
    if ids:
        summary.say(f"Erased {pruned.rows:,} rows.")
        return
    if is_review:
        summary.say(
            f"Forgot the readings and context of {pruned.rows:,} rows. Their ids and labels stay."
        )
        return
    summary.say(f"Pruned {pruned.rows:,} rows. Audits that wait for a label stay.")
    if has_refit:
        summary.say("The refitted model stays too, with what it has learnt from them.")
