"""What `demur images` does."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._cli.certifying import Goal, say_certificate
from demur._cli.console import Summary, progress, tell
from demur._cli.predicting import say_tally
from demur._core.arrays import Labels, Mask
from demur._core.atomic import check_output
from demur._gate.assessment import Assessment
from demur._reference.estimator import ModelReference
from demur._report.page import image_report
from demur._store.model_file import save
from demur._tables.results import check_results_path, write_results
from demur._views.health import Tally
from demur.torch._device import choose_device
from demur.torch._images.image_set import ImageSet
from demur.torch._images.model import GATE_FILE, ImageModel, Members, open_image_model
from demur.torch._images.pixels import thumbnail
from demur.torch._images.study import prepare_study


def train_members(
    summary: Summary,
    data: Path,
    held_out: Path | None,
    folder: Path,
    n_members: int,
    goal: Goal,
    device: str | None,
    plan: dict[str, Any],
) -> None:
    place = choose_device(device)
    for given in filter(None, (data, held_out)):
        if folder.resolve().is_relative_to(given.resolve()):
            raise ValueError(f"{folder} is inside the input {given}. Write it somewhere else.")
    with progress() as stage:
        stage("Reading images")
        study = prepare_study(data, held_out, **plan)
        folder.mkdir(exist_ok=True)
        members = Members(folder, study.recipe, place)
        members.load_finished(n_members)
        if resumed := len(members.networks):
            tell(f"Resuming: {resumed} of {n_members} members are finished.")
        members.train_rest(
            n_members,
            study.pixels,
            study.y,
            lambda done, share: stage(f"Training member {done + 1} of {n_members}", share),
        )
        stage("Certifying")
        logits = members.logits(study.held_pixels)
    reference = ModelReference(logits=True, classes=study.recipe.classes)
    goal.certify(reference, logits, study.held_labels, study.held_groups, plan["seed"])
    save(ImageModel(study.recipe, n_members, reference), folder / GATE_FILE)
    accuracy = (reference.classes_[logits.argmax(axis=2)] == study.held_labels).mean(axis=1)
    summary.say(
        f"Trained on {len(study.y):,} images. Each member's accuracy on {len(study.held_labels):,} "
        f"others: {', '.join(f'{own:.1%}' for own in accuracy)}.",
        classes=study.recipe.classes,
        accuracy=accuracy.tolist(),
        resumed=resumed,
    )
    say_certificate(summary, reference, folder)


def triage_images(
    summary: Summary, folder: Path, data: Path, table: Path, page: Path, device: str | None
) -> None:
    check_results_path(table)
    if page.resolve() == table.resolve():
        raise ValueError("The table and the report need different names.")
    for output in (table, page):
        check_output(output, [*folder.glob("*.demur"), *([data] if data.is_file() else [])])
    model, images = open_image_model(folder), ImageSet.open(data, "test")
    check_output(page, [own for own in images.sources if isinstance(own, Path) and page.exists()])
    members = Members(folder, model.recipe, choose_device(device))
    members.load_finished(model.n_members)
    if len(members.networks) < model.n_members:
        raise ValueError(f"{folder} has lost member {len(members.networks) + 1}. Train again.")
    with progress() as stage:
        logits, problems = members.read(images, lambda n: stage("Triaging", n / len(images.names)))
    names, readable = np.array(images.names), np.array(problems) == ""
    unreadable = {name: p for name, p in zip(images.names, problems, strict=True) if p}
    for name, problem in unreadable.items():
        warnings.warn(f"{name} is referred, {problem}.", stacklevel=1)

    nothing = np.empty(0)
    result = Assessment(nothing.astype(str), nothing, nothing, nothing, nothing.astype(bool))
    if readable.any():
        result = model.reference._assess(logits[:, readable])
    columns = {name: _spread(own, readable) for name, own in result._columns().items()}
    order = ("label", "confidence", "accepted", "score")
    write_results(table, [{"file": names} | {k: columns[k] for k in order} | {"problem": problems}])
    labels, sources = images.labels, np.flatnonzero(readable)
    is_labelled = labels is not None and np.isin(labels, model.recipe.classes).all()
    image_report(
        page,
        model.reference.certificate_,
        result,
        names[readable],
        labels[readable] if labels is not None and is_labelled else None,
        lambda position: thumbnail(images.sources[sources[position]]),
        unreadable,
    )
    say_tally(summary, model.reference, replace(Tally.of(result), rows=len(names)))
    summary.say(f"Wrote {table} and {page}.", output=str(table), unreadable=list(unreadable))


def _spread(values: Labels, readable: Mask) -> Labels:
    """Give unreadable images an empty label, no confidence, and "not accepted"."""
    spread = np.full(len(readable), np.nan if values.dtype.kind == "f" else 0, dtype=values.dtype)
    if values.dtype.kind == "U":
        spread[:] = ""
    spread[readable] = values
    return spread
