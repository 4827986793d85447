"""Certify a model on labelled files, to what the gate's flags ask."""

import warnings
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from demur._core.arrays import Floats, Labels
from demur._core.atomic import check_output
from demur._core.spelling import matched
from demur._gate.estimator import GatedEstimator, certify_to, remember_source
from demur._gate.spec import GateSpec
from demur._store.model_file import save
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes_or_none, labelled_mask
from demur._tables.roles import check_roles_found
from demur._tables.source import ROLES
from demur._workflows.for_model import as_input, load_fitted, open_for, rows_counted_from, times_in

EVERY_CLASS = ""  # as a key of max_miss


def for_classes(spec: GateSpec, classes: Labels) -> GateSpec:
    """Check flags, which name classes as people type them."""
    if not (spec.max_error or spec.max_miss or spec.max_referred):
        raise ValueError(
            "There is no bound to certify: give --max-error, --max-miss or --max-referred."
        )
    named = dict(spec.max_miss)
    misses = dict.fromkeys(classes.tolist(), named.pop(EVERY_CLASS)) if EVERY_CLASS in named else {}
    for name, rate in named.items():  # a class may have a comma in its name
        words = [name] if matched([name], classes) else [word.strip() for word in name.split(",")]
        codes = matched(words, classes)
        labels = tuple(classes.tolist()[codes[word]] if word in codes else word for word in words)
        misses[labels if labels[1:] else labels[0]] = rate
    try:
        return replace(spec, max_miss=misses).checked(classes)
    except ValueError as error:
        flags = [f"--{f.name.replace('_', '-')}" for f in fields(spec) if f.name in str(error)]
        told = str(error).replace("Give max_error=None, and no ", "Give no max_error, ")
        raise ValueError(f"{', '.join(flags)}: {told}") from None


def certify_quietly(
    model: GatedEstimator,
    X: Any,
    y: Labels,
    groups: Any,
    spec: GateSpec,
    seed: int,
    segment: Labels | None = None,
    column: str | None = None,
    time: Floats | None = None,
) -> None:
    with warnings.catch_warnings():  # the certificate carries this advice
        warnings.filterwarnings("ignore", ".*Cannot certify")
        certify_to(model, X, y, groups, spec, seed, segment, column, time)


def certify_files(
    path: Path, inputs: Inputs, output: Path, spec: GateSpec, seed: int
) -> GatedEstimator:
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    spec = for_classes(spec, classes := model.classes_)
    dataset, source = open_for(model, replace(inputs, splits=("val", "test", "train")), ROLES)
    # Without its group or time column, a model's certificate would claim too much.
    check_roles_found(dataset.sheets, label=source.label, group=source.group, time=source.time)
    with rows_counted_from(1):
        rows = dataset.whole()
        y = as_classes_or_none(rows.texts["label"], labelled_mask(rows, classes.tolist()), classes)
        X = as_input(model, rows, source)
        certify_quietly(
            model,
            X,
            y,
            rows.texts.get("group"),
            spec,
            seed,
            rows.texts.get("segment"),
            source.segment,
            times_in(rows, source),
        )
    remember_source(model, source)
    save(model, output)
    return model
