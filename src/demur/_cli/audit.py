"""The command that tests a bound on a file of decisions and their later labels."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command
from demur._cli.options import Flags
from demur._data.source import Source

if TYPE_CHECKING:
    from demur._core.arrays import Labels
    from demur._files.decisions import Decisions
    from demur._gate.certificate import Certificate
    from demur._gate.predictor import Predictor
    from demur._stream.verdict import Verdict


commands = Typer()


@commands.command(epilog="Example: demur audit model.demur decisions.csv --labels checked.csv")
@command
def audit(
    summary: Summary,
    path: o.ModelFile,
    decisions: Annotated[Path, Argument(help="The file that `demur predict` wrote.")],
    labels: Annotated[Path, Option(metavar="FILE", help="True labels that came later.")],
    columns: Annotated[
        Source, Flags(o.COLUMNS, only=("id", "label", "group", "ignore", "encoding"))
    ],
    header: o.HasHeader = None,
) -> None:
    """Test the bound on later labels. The exit status is 3 if it is refuted."""

    from demur._cli.models import load_fitted
    from demur._cli.state_summaries import say_audit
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
    truth, groups = labels_for(decided, inputs, columns.label, predictor.class_list)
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
