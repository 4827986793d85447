"""The commands that make a model: fit, reference and certify."""

import glob
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress
from demur._cli.options import Flags
from demur._data.source import ROLES, Source
from demur._gate.spec import GateSpec

commands = Typer()
_FITTING_SHARE = 0.3  # of the rows, for a method that needs a fit


@commands.command(
    epilog="Examples:\n\n"
    "demur fit readings.csv --label state --id unit --max-error 0.02 -o model.demur\n\n"
    "demur fit rna.csv mirna.csv --labels diagnosis.csv --id patient -o model.demur"
)
@command
def fit(
    summary: Summary,
    data: o.Data,
    output: o.Output,
    columns: Annotated[Source, Flags(o.COLUMNS, without=("device",))],
    gate: Annotated[GateSpec, Flags(o.GATE)],
    labels: o.LabelsFile = None,
    view: o.ViewPatterns = None,
    header: o.HasHeader = None,
    na_is_class: o.NaIsClass = None,
    held_out: Annotated[
        float | None,
        Option(
            callback=o.fraction,
            help="The share of rows kept back to certify on. By default 0.3, and more if the "
            "bound takes that.",
            rich_help_panel=o.GATE,
        ),
    ] = None,
    alpha: o.Alpha = 0.05,
    head: o.HeadName = "auto",
    believe: o.Believe = None,
    encoder: o.Encoders = None,
    seed: o.Seed = 0,
) -> None:
    """Train a classifier on several views; with --max-error, certify it too."""
    import numpy as np

    from demur import save
    from demur._cli.models import gate_arguments, unfitted
    from demur._cli.summaries import say_certificate, say_columns, say_training
    from demur._core.paths import check_output
    from demur._files.dataset import rows_counted_from
    from demur._files.inputs import Inputs
    from demur._files.study import read_study
    from demur._gate.estimator import remember_source
    from demur._gate.segments import check_segments
    from demur._views.classifier import view_scorer
    from demur._views.holdout import split_to_certify

    inputs = Inputs(data, labels, columns, header, is_sample=gate.asks_for_a_gate)
    check_output(output, inputs.files)
    model = unfitted(head, alpha, seed, believe, encoder)
    study = read_study(inputs, view or [], na_is_class, believe, model.encoder or ())
    say_columns(summary, "view", study.dataset)
    summary.say(study.grouping)

    with progress() as stage, rows_counted_from(1):
        if gate.asks_for_a_gate or study.source.segment:
            arguments = gate_arguments(gate, np.unique(study.y))
            if study.rows.segment is not None:
                check_segments(study.rows.segment, gate)
            asked = GateSpec(**arguments)
            training, kept_back = split_to_certify(study.rows, study.y, asked, held_out, seed)
            n_trained_on = len(training)
            stage(f"Training on {n_trained_on:,} rows")
            model.fit(study.rows.take(training), study.y[training])
            which = "other" if study.rows.time is None else "later"
            stage(f"Certifying on {len(kept_back):,} {which} rows")
            model.certify(
                *study.to_certify_on(kept_back, view_scorer(model).layout, seed),
                **arguments,
                random_state=seed,
            )
        else:
            n_trained_on = len(study.y)
            stage(f"Training on {n_trained_on:,} rows")
            model.fit(study.rows, study.y)
        remember_source(model, study.source)
        save(model, output)
    say_training(summary, model, n_trained_on)
    say_certificate(summary, model, output)


@commands.command(
    epilog="Examples:\n\n"
    "demur reference log.csv --label truth --max-error 0.02 -o gate.demur\n\n"
    "demur reference deployed.npy second.npy third.npy --labels truth.csv "
    "--max-error 0.02 -o gate.demur"
)
@command
def reference(
    summary: Summary,
    outputs: Annotated[
        list[Path],
        Argument(
            metavar="MAIN [OTHER]...",
            help="Each model's outputs for the same labelled rows: npy, npz, CSV, JSON Lines or "
            "Parquet. Or a log with the columns label and confidence, or MODEL_answer and "
            "MODEL_logprob.",
        ),
    ],
    output: o.Output,
    columns: Annotated[Source, Flags(o.COLUMNS, without=("device", "transposed"))],
    gate: Annotated[GateSpec, Flags(o.GATE, without=("tolerate",))],
    labels: o.LabelsFile = None,
    header: o.HasHeader = None,
    prediction: o.Prediction = None,
    confidence: o.Confidence = None,
    logits: o.Logits = False,
    classes: o.Classes = None,
    main: Annotated[
        str | None, Option(metavar="NAME", help="The main model, if not the first.")
    ] = None,
    method: Annotated[
        str,
        Option(
            help="dmr, auto (the references that help), ensemble, main, entropy or margin; or "
            "pool, temperature or pnorm, which are fitted on 30% of the rows. With --consult, "
            "escalate takes the costly model's answer."
        ),
    ] = "dmr",
    cutoff: Annotated[
        float | None,
        Option(callback=o.fraction, help="A binary main model's threshold, if not 0.5."),
    ] = None,
    consult: Annotated[
        float | None,
        Option(callback=o.fraction, help="Consult references for only this share of rows."),
    ] = None,
    seed: o.Seed = 0,
) -> None:
    """Certify your own model: from its labelled log, or by consulting reference models."""
    import numpy as np

    from demur import ModelReference, save
    from demur._cli.logs import say_log_columns
    from demur._cli.models import check_id_columns, gate_arguments, roles_to_certify
    from demur._cli.summaries import say_certificate, say_columns
    from demur._core.paths import check_output
    from demur._files.dataset import rows_counted_from
    from demur._files.inputs import Inputs
    from demur._files.output_study import LogFlags, read_output_study
    from demur._gate.estimator import remember_source
    from demur._reference.methods import METHODS

    inputs = Inputs(outputs, labels, columns, header, is_sample=True)
    check_output(output, inputs.files)
    flags = LogFlags(o.class_names(classes), logits, prediction, confidence)
    with progress() as stage, rows_counted_from(1):
        stage("Certifying")
        study = read_output_study(inputs, flags)
        study = study.with_probabilities() if gate.max_miss else study
        y = study.labels()
        arguments = gate_arguments(
            gate,
            np.unique(y[study.is_labelled]) if study.classes is None else np.array(study.classes),
        )
        model = ModelReference(
            main=main or 0,
            method=method,
            logits=logits,
            classes=study.classes,
            cutoff=cutoff,
            consult=consult,
            prediction=study.flags.prediction,
            confidence=study.flags.confidence,
        )
        if method in METHODS and METHODS[method].needs_fit and (cutoff or not study.source.answers):
            # Bad rows are refused before the split, which changes their numbers.
            ModelReference(logits=logits, classes=study.classes).assess(study.outputs())
            fitting = study.rows_to_fit_on(_FITTING_SHARE, seed)
            labelled = fitting & study.is_labelled
            if not labelled.any():
                raise ValueError(
                    f"--method {method} is fitted on some labelled rows, and there are none."
                )
            model.fit(study.take(labelled).outputs(), y[labelled])
            study = study.take(~fitting)
            y = y[~fitting]
        roles = roles_to_certify(study.batch, study.source)
        model.certify(study.outputs(), y, **roles, **arguments, random_state=seed)
        check_id_columns(model, study.outputs(), y, study.batch)
        remember_source(model, study.source)
        save(model, output)

    say_columns(summary, "model", study.dataset, study.source.answers)
    main = main or next(iter(study.dataset.picks))
    say_log_columns(summary, study, main)
    summary.facts |= {"main": main, "classes": study.classes}
    if len(study.dataset.picks) > 1:
        summary.say(f"The main model is {main}.")
    say_certificate(summary, model, output)


def _refuse_a_log(path: Path) -> Path:
    """Runs before the other arguments are missed, so that `certify log.csv` gets this advice."""
    from demur._store.container import is_container

    if path.is_file() and path.suffix != ".demur" and not is_container(path):
        raise BadParameter(
            f"{path} is no demur model file. To certify a model's labelled log, give it to `demur "
            "reference`. If it has no true labels yet, give it to `demur review`."
        )
    return path


@commands.command(
    epilog="Example: demur certify model.demur recent.csv --max-error 0.01 -o new.demur"
)
@command
def certify(
    summary: Summary,
    path: Annotated[Path, Argument(metavar="MODEL", callback=_refuse_a_log, help="A model file.")],
    data: o.Data,
    output: o.Output,
    columns: Annotated[Source, Flags(o.COLUMNS, without=("device",))],
    gate: Annotated[GateSpec, Flags(o.GATE)],
    labels: o.LabelsFile = None,
    header: o.HasHeader = None,
    seed: o.Seed = 0,
) -> None:
    """Certify a demur model file on new labelled rows. For a model's log, use reference."""
    import numpy as np

    from demur import save
    from demur._cli.models import (
        check_id_columns,
        files_for,
        gate_arguments,
        load_fitted,
        roles_to_certify,
    )
    from demur._cli.summaries import say_certificate
    from demur._core.labels import is_open
    from demur._core.paths import check_output
    from demur._files.dataset import rows_counted_from
    from demur._files.id_columns import reading_id_columns
    from demur._files.inputs import Inputs
    from demur._files.labels import as_classes_or_none, labelled_mask
    from demur._files.roles import check_roles_found
    from demur._gate.estimator import predictor_of, remember_source
    from demur._gate.guarantees import refusal_of

    inputs = Inputs(data, labels, columns, header, splits=("val", "test", "train"), is_sample=True)
    with progress() as stage, rows_counted_from(1):
        stage("Certifying")
        check_output(output, [path, *inputs.files])
        model = load_fitted(path)
        scorer = predictor_of(model).scorer
        classes = None if is_open(scorer.classes) and model.classes is None else model.classes_
        if classes is not None:
            gate_arguments(gate, classes)  # refuses bad flags before the files are read
        if refusal := refusal_of(gate, scorer):
            raise ValueError(refusal)
        files = files_for(model, inputs, ROLES)
        files = files.with_probabilities(columns.ignore) if gate.max_miss else files
        source = files.source
        # Without its group or time column, a model's certificate would claim too much.
        check_roles_found(
            files.dataset.sheets, label=source.label, group=source.group, time=source.time
        )
        believed = getattr(model, "believe", None) or ()
        ignored = [*columns.ignore, *(glob.escape(str(name)) for name in believed)]
        batch = reading_id_columns(files.dataset, ignored).whole()
        is_labelled = labelled_mask(batch, model.classes_.tolist())
        y = as_classes_or_none(batch.texts["label"], is_labelled, classes)
        arguments = gate_arguments(gate, np.unique(y[is_labelled]) if classes is None else classes)
        X = files.given(batch)
        model.certify(X, y, **roles_to_certify(batch, source), **arguments, random_state=seed)
        check_id_columns(model, X, y, batch)
        remember_source(model, source)
        save(model, output)
    say_certificate(summary, model, output)
