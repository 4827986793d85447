"""A model as the commands meet it: in a file, beside files of rows, and with the gate's flags."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from demur._core.arrays import Labels
from demur._core.options import check_choice
from demur._core.spelling import matched
from demur._data.source import Source
from demur._files.dataset import Batch
from demur._files.id_columns import id_columns_in
from demur._files.inputs import Inputs
from demur._files.model_files import ModelFiles, open_for
from demur._gate.certifying import check_ungrouped
from demur._gate.estimator import GatedEstimator, is_fitted, predictor_of, read_for
from demur._gate.guarantees import spec_for_classes
from demur._gate.spec import EVERY_CLASS, GateSpec
from demur._store.model_file import load

if TYPE_CHECKING:
    from demur._reference.estimator import ModelReference
    from demur._views.classifier import MultiViewClassifier


def load_fitted(path: Path) -> "MultiViewClassifier | ModelReference":
    model: MultiViewClassifier | ModelReference = load(path)
    if not is_fitted(model):
        raise ValueError(f"{path} holds no fitted MultiViewClassifier or ModelReference.")
    return model


def unfitted(
    head: str, alpha: float, seed: int, believe: list[str] | None, encoders: list[str] | None
) -> "MultiViewClassifier":
    from demur._views.classifier import MultiViewClassifier
    from demur._views.heads.kinds import HEADS

    check_choice("--head", head, HEADS)
    encoder = dict(given.partition("=")[::2] for given in encoders or [])
    if not all([*encoder, *encoder.values()]):
        raise ValueError(
            "--encoder takes COLUMN=MODEL, as in text=sentence-transformers/all-MiniLM-L6-v2."
        )
    return MultiViewClassifier(
        head=head, alpha=alpha, random_state=seed, believe=believe or None, encoder=encoder or None
    )


def files_for(
    model: GatedEstimator,
    inputs: Inputs,
    roles: Sequence[str],
    main_alone: bool = False,
    show: Sequence[str] | None = None,
) -> ModelFiles:
    predictor = predictor_of(model)
    remembered = replace(predictor.source or Source(), segment=predictor.segment_column)
    # A column that is shown is no feature, unless the model names it.
    remembered = replace(remembered, ignore=[*remembered.ignore, *map(glob.escape, show or [])])
    return open_for(predictor.scorer.layout, inputs.for_model(remembered), roles, main_alone)


def roles_to_certify(batch: Batch, source: Source) -> dict[str, Any]:
    """Return the columns that `certify` takes beside X and y."""
    import pandas

    segment = batch.texts.get("segment")
    return {
        "groups": batch.texts.get("group"),
        "segment": None
        if segment is None
        else pandas.Series(segment, name=source.segment, dtype=object),
        "time": batch.times(source),
    }


def check_id_columns(model: GatedEstimator, X: Any, y: Labels, batch: Batch) -> None:
    """Refuse rows that a column of ids in their files shows to come in groups."""
    if id_columns := id_columns_in(batch):
        check_ungrouped(*read_for(model, X), y, id_columns)


def gate_arguments(spec: GateSpec, classes: Labels) -> dict[str, Any]:
    """Return the gate's flags as `certify` takes them, checked before any long work is done."""
    if not (spec.max_error or spec.max_miss or spec.max_referred):
        raise ValueError(
            "There is no bound to certify: give --max-error, --max-miss or --max-referred."
        )
    spec = replace(spec, max_miss=misses_by_label(spec.max_miss, classes.tolist()))
    spec_for_classes(spec, classes)
    changed = {
        name: value for name, value in vars(spec).items() if value != getattr(GateSpec(), name)
    }
    return {"max_error": None} | changed


def misses_by_label(typed: dict[str, float], labels: list[Any]) -> dict[Any, float] | float:
    """Flags name classes as people type them, and several with commas between them."""
    if list(typed) == [EVERY_CLASS]:
        return typed[EVERY_CLASS]
    misses = dict.fromkeys(labels, typed[EVERY_CLASS]) if EVERY_CLASS in typed else {}
    for name, rate in typed.items():
        if name == EVERY_CLASS:
            continue
        is_one_class = matched([name], labels)  # which may have a comma in its name
        words = [name] if is_one_class else [word.strip() for word in name.split(",")]
        codes = matched(words, labels)
        named = tuple(labels[codes[word]] if word in codes else word for word in words)
        misses[named if len(named) > 1 else named[0]] = rate
    return misses
