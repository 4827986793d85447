"""The command that writes a decision for every row of some files."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command
from demur._cli.options import Flags
from demur._data.source import Source
from demur._stream.options import StreamOptions

if TYPE_CHECKING:
    from demur._files.inputs import Inputs
    from demur._gate.estimator import GatedEstimator


commands = Typer()
_ROLES = ("id", "group", "segment", "device")


@commands.command(
    epilog="Examples:\n\n"
    "demur predict model.demur today.csv -o decisions.csv\n\n"
    "demur predict model.demur archive/ -o decisions.parquet --scheduler tcp://HOST:8786"
)
@command
def predict(
    summary: Summary,
    path: o.ModelFile,
    data: o.Data,
    output: o.Output,
    columns: Annotated[Source, Flags(o.COLUMNS, without=("time",))],
    options: Annotated[StreamOptions, Flags(o.STREAM)],
    header: o.HasHeader = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster. Parquet only.")
    ] = None,
    stream: o.InOrder = False,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Holds the stream and its ledger from run to run.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write each class's probability.")
    ] = False,
    needs_references: Annotated[
        bool,
        Option(
            "--needs-references",
            help="From the main model's outputs, write only the ids that need reference models.",
        ),
    ] = False,
    swap: o.Swap = False,
    seed: o.Seed = 0,
) -> None:
    """Write a label and a decision for every row, as CSV, TSV, JSON Lines or Parquet."""
    from demur._cli.models import load_fitted
    from demur._core.paths import check_outputs
    from demur._files.inputs import Inputs
    from demur._files.results import check_results_path
    from demur._gate.estimator import predictor_of

    inputs = Inputs(data, None, columns, header)
    in_order = bool(stream or state or columns.device)
    if needs_references and (
        in_order or scheduler or swap or probabilities or options != StreamOptions()
    ):
        raise ValueError("--needs-references writes only ids, and takes no option on decisions.")
    if scheduler and in_order:
        raise ValueError(
            "--stream cannot be combined with --scheduler: each row's quarantine depends on "
            "the rows before it, and a cluster decides its pieces side by side."
        )
    if not state:
        _refuse_what_needs_a_state(options, swap)
    check_results_path(output)
    check_outputs([output, state], [path, *inputs.files])
    model = load_fitted(path)
    if options.audit and not (predictor_of(model).gate or options.adapt):
        raise ValueError("--audit marks accepted rows, and this model is not certified.")

    if recording := (predictor_of(model).source or Source()).recording:
        summary.reword = recording.with_own_names
    options = replace(options, seed=seed)
    if needs_references:
        _write_rows_to_consult(summary, model, inputs, output)
    elif in_order:
        _predict_in_order(summary, model, inputs, output, options, state, swap, probabilities)
    else:
        _predict_alone(summary, model, inputs, output, options, scheduler, probabilities)
    summary.say(f"Wrote {output}.", output=str(output))


def _refuse_what_needs_a_state(options: StreamOptions, swap: bool) -> None:
    flags = {
        "--adapt": options.adapt,
        "--swap": swap,
        "--agree": bool(options.agree),
        "--refer-if-refuted": options.refer_if_refuted is True,
        "--accept-if-refuted": options.refer_if_refuted is False,
    }
    for flag, is_given in flags.items():
        if is_given:
            raise ValueError(f"{flag} needs --state FILE, which takes the later labels.")
    options.refuse_unless_adaptive()


def _predict_alone(
    summary: Summary,
    model: "GatedEstimator",
    inputs: "Inputs",
    output: Path,
    options: StreamOptions,
    scheduler: str | None,
    probabilities: bool,
) -> None:
    from demur._cli.batches import decided_alone, marked_for_audit, write_decisions
    from demur._cli.models import files_for
    from demur._cli.summaries import say_tally
    from demur._gate.estimator import predictor_of

    files = files_for(model, inputs, _ROLES, show=options.show).showing(options.show or [])
    if scheduler:
        from demur._cli.cluster import decided_on_cluster

        batches = decided_on_cluster(model, files, scheduler, probabilities)
    else:
        batches = decided_alone(model, files, files.dataset.batches(), probabilities)
    if options.audit:
        batches = marked_for_audit(batches, options.audit, options.seed)
    totals = write_decisions(output, files, batches)

    gate = predictor_of(model).gate
    drifted = gate.drift.drifted(totals.drift) if gate and totals.drift else []
    say_tally(summary, model, totals.tally, drifted)
    if drifted and predictor_of(model).fitted_among(files.rows(next(files.dataset.batches()))):
        summary.say(
            "The model was trained on some of these rows. They look unlike new ones to it, which "
            "may be all that this drift is, and the bound says nothing about them."
        )
    if options.audit:
        _say_marked(summary, totals.n_marked)


def _predict_in_order(
    summary: Summary,
    model: "GatedEstimator",
    inputs: "Inputs",
    output: Path,
    options: StreamOptions,
    state: Path | None,
    swap: bool,
    probabilities: bool,
) -> None:
    from demur._cli.batches import StreamRun, write_decisions
    from demur._cli.models import files_for
    from demur._cli.state_summaries import say_audit
    from demur._cli.summaries import say_events, say_tally
    from demur._gate.scorer import REASONS, Referral
    from demur._stream.opening import open_stream, resume_stream
    from demur._stream.state import SavedMonitor
    from demur._stream.status import refutation

    files = files_for(model, inputs, _ROLES, show=options.show)
    opening = (
        open_stream(state, model, options, swap)
        if state
        else nullcontext(resume_stream(SavedMonitor(model), options))
    )
    # The state is stored as the batches end, before the output takes its place. So no decision is
    # seen that the ledger lacks, and a run that dies in between gives the same answers again.
    run = StreamRun(opening, files, inputs, probabilities)
    totals = write_decisions(output, files, run.batches())

    status = run.status
    if refuted := refutation(status):
        summary.say(refuted, stopped=status["stopped"])
    say_tally(summary, run.model, totals.tally, status["drift"], status["adaptive"], bool(refuted))
    say_events(summary, run.events, status, run.can_quarantine, run.rows_before, run.recording)
    summary.facts["adaptive"] = status["adaptive"]
    if n_held := totals.tally.referred.get(REASONS[Referral.LABELS_OVERDUE]):
        summary.say(
            f"{n_held:,} of these rows are held. Once the labels are in, run this command again.",
            held=n_held,
        )
    if status["audit"] and status["audit"]["broken"]:
        say_audit(summary, status["audit"])
    if totals.n_marked or options.audit or status["adaptive"]:
        _say_marked(summary, totals.n_marked)


def _say_marked(summary: Summary, n_marked: int) -> None:
    summary.say(f"Marked {n_marked:,} accepted rows for a person to label.", marked=n_marked)


def _write_rows_to_consult(
    summary: Summary, model: "GatedEstimator", inputs: "Inputs", output: Path
) -> None:
    import numpy as np

    from demur import ModelReference
    from demur._cli.models import files_for
    from demur._files.dataset import rows_counted_from
    from demur._files.results import write_results
    from demur._gate.estimator import predictor_of
    from demur._reference.estimator import reference_scorer

    if not isinstance(model, ModelReference) or predictor_of(model).gate is None:
        raise ValueError("--needs-references takes a model that `demur reference` certified.")
    scorer = reference_scorer(predictor_of(model))
    files = files_for(model, inputs, ["id"], main_alone=True)
    n_rows = 0
    n_needing = 0

    def results() -> Iterator[dict[str, Any]]:
        nonlocal n_rows, n_needing
        for batch in files.dataset.batches():
            with rows_counted_from(n_rows + 1):
                rows = scorer.layout.read(files.given(batch))
                needing = np.flatnonzero(scorer.needs(rows))
            if "id" in batch.texts:
                ids = files.dataset.as_stored("id", batch.texts["id"])[needing]
                yield {files.source.id or "id": ids.astype(str) if ids.dtype == object else ids}
            else:
                yield {"row": n_rows + 1 + needing}
            n_rows += len(rows)
            n_needing += len(needing)

    write_results(output, results())
    summary.say(
        f"{n_needing:,} of {n_rows:,} rows ({n_needing / n_rows:.1%}) need the reference models.",
        rows=n_rows,
        needs_references=n_needing,
    )
