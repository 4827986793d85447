"""The command that starts the review of a file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress
from demur._cli.options import Flags
from demur._data.source import Source
from demur._gate.spec import parse_misses
from demur._stream.options import StreamOptions

commands = Typer()
_MOST_SHOWN = 20  # of a log's other columns, unless they are named


@commands.command(
    epilog="Examples:\n\n"
    "demur review log.csv --state log.state --min-accuracy 0.98 --show text\n\n"
    "demur review model.demur today.csv --state today.state --max-error 0.02"
)
@command
def review(
    summary: Summary,
    paths: Annotated[
        list[Path],
        Argument(metavar="[MODEL] DATA...", help="A model's log, or a model file and its rows."),
    ],
    state: Annotated[Path, Option(metavar="FILE", help="Holds the review from round to round.")],
    columns: Annotated[Source, Flags(o.COLUMNS, without=("time",))],
    options: Annotated[StreamOptions, Flags(o.COLUMNS, only=("show", "agree"))],
    max_error: Annotated[
        float | None,
        Option(callback=o.fraction, help="The most wrong, among the rows that nobody sees."),
    ] = None,
    min_accuracy: Annotated[
        float | None, Option(callback=o.fraction, help="Or the least right, of the finished file.")
    ] = None,
    max_miss: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=R",
            help="The most of a class that the finished file may miss, as in hate=0.1. Repeatable.",
        ),
    ] = None,
    confidence_level: Annotated[
        float, Option(callback=o.fraction, help="How sure the promise is.")
    ] = 0.95,
    header: o.HasHeader = None,
    prediction: o.Prediction = None,
    confidence: o.Confidence = None,
    logits: o.Logits = False,
    classes: o.Classes = None,
    seed: Annotated[
        int | None, Option(min=0, max=2**32 - 1, help="Decides the draws. By default a secret.")
    ] = None,
) -> None:
    """Find the rows of one file that a person must label, and certify the rest."""
    from demur._cli.logs import say_log_columns
    from demur._cli.models import load_fitted, misses_by_label
    from demur._cli.reviewed_files import model_of_log, start_review
    from demur._core.checks import listed
    from demur._core.paths import check_output
    from demur._files.inputs import Inputs
    from demur._files.output_study import LogFlags
    from demur._gate.estimator import predictor_of
    from demur._review.lot import misses_of
    from demur._review.terms import Terms
    from demur._store.container import is_container

    if max_error is None and min_accuracy is None and not max_miss:
        raise ValueError(
            "There is nothing to promise: give --min-accuracy, --max-error or --max-miss."
        )
    typed_misses = parse_misses(max_miss)
    probabilities = {}
    has_model = is_container(paths[0])
    inputs = Inputs(paths[1:] if has_model else paths, None, columns, header)
    check_output(state, [paths[0], *inputs.files])
    if not has_model:
        flags = LogFlags(o.class_names(classes), logits, prediction, confidence, options.show or ())
        with progress() as stage:
            stage("Reading")
            model, study = model_of_log(inputs, flags)
        if options.show is None:
            is_narrow = len(study.context_columns) <= _MOST_SHOWN
            options = replace(options, show=study.context_columns if is_narrow else [])
        probabilities = study.probabilities() if max_miss else {}
        say_log_columns(summary, study, shown=options.show or ())
        if probabilities:
            names = listed(study.probability_columns.values())
            summary.say(f"To find misses, rows are ranked by the probabilities in {names}.")
    elif not inputs.paths:
        raise ValueError(f"{paths[0]} is a model. Give the files of its rows after it.")
    elif prediction or confidence or logits or classes:
        raise ValueError("A model knows its columns and classes: those flags are for a log alone.")
    else:
        model = load_fitted(paths[0])
    class_list = predictor_of(model).class_list.extended(probabilities)
    terms = Terms.of(
        max_error,
        min_accuracy,
        confidence_level,
        seed,
        agree=options.agree or 1,
        max_miss=misses_of(misses_by_label(typed_misses, class_list.names), class_list),
        by_segment=columns.segment is not None,
    )
    with progress() as stage:

        def show_rows(n_rows: int) -> None:
            stage("Storing", detail=f"({n_rows:,} rows)")

        status = start_review(model, inputs, state, terms, options, probabilities, show_rows)

    summary.say("\n".join(status["summary"]), review=status["review"], state=str(state))
    if columns.group:
        summary.say("Groups need no care: nothing is assumed of the rows. The promise counts rows.")
    if status["review"]["done"]:
        summary.say(f"For the finished file: demur export {state} -o finished.csv")
        return
    if has_model and options.show:
        summary.say(f"Reviewers see the columns {', '.join(options.show)}.")
    whose = " --by NAME" if status["review"]["agree"] > 1 else ""
    summary.say(
        f"To label the rows: demur inbox {state}\n"
        f"Or in a spreadsheet: demur export {state} --waiting{whose} -o round.xlsx, fill in its "
        f"column truth, and demur label {state} round.xlsx"
    )
