"""What `demur images` does."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._cli.console import Summary, progress, tell
from demur._cli.fitting import say_certificate
from demur._cli.summaries import say_audit, say_tally
from demur._core.arrays import Labels, Mask
from demur._core.atomic import check_outputs
from demur._gate.assessment import Assessment, columns_of
from demur._gate.estimator import assess_quietly
from demur._gate.spec import GateSpec
from demur._gate.tally import Tally
from demur._reference.estimator import ModelReference
from demur._report.labelled import Truth
from demur._report.page import image_report
from demur._store.model_file import save
from demur._tables.results import check_results_path, write_results
from demur._workflows.certifying import certify_quietly, for_classes
from demur.torch._device import choose_device
from demur.torch._images.image_set import ImageSet
from demur.torch._images.listings import main_logits
from demur.torch._images.model import (
    GATE_FILE,
    ImageModel,
    Members,
    backbones_for,
    open_image_model,
)
from demur.torch._images.novelty import BLANK, UNLIKE, NormalImages, oddities
from demur.torch._images.pixels import thumbnail
from demur.torch._images.study import prepare_study

_FIRST_COLUMNS = ("label", "confidence", "accepted", "score")


@dataclass(frozen=True)
class Given:
    data: Path
    held_out: Path | None
    patients: Path | None
    main_outputs: Path | None


def train_members(
    summary: Summary,
    given: Given,
    folder: Path,
    n_members: int,
    spec: GateSpec,
    device: str | None,
    plan: dict[str, Any],
) -> None:
    place = choose_device(device)
    for images in filter(None, (given.data, given.held_out)):
        if folder.resolve().is_relative_to(images.resolve()):
            raise ValueError(f"{folder} is inside the input {images}. Write it somewhere else.")
    with progress() as stage:
        backbones = backbones_for(folder, plan["backbones"], plan["size"])
        stage("Reading images")
        options: dict[str, Any] = plan | {"backbones": backbones, "patients": given.patients}
        study = prepare_study(given.data, given.held_out, **options)
        spec = for_classes(spec, classes := np.array(study.recipe.classes))
        # Images that triage would turn away are no part of what is certified.
        normal = NormalImages.fit(study.pixels)
        usual = np.flatnonzero(np.array(oddities(study.held_pixels, normal)) == "")
        if not len(usual):
            raise ValueError("Every image to certify on is blank, or unlike those to train on.")
        outputs, labels = [], study.held_labels[usual]
        if given.main_outputs:
            names = study.held_names[usual].tolist()
            outputs.append(main_logits(given.main_outputs, classes.tolist(), names, study.names))
        folder.mkdir(exist_ok=True)
        members = Members(folder, study.recipe, place, backbones)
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
        logits = members.logits(study.held_pixels[usual])
    reference, groups = (
        ModelReference(logits=True, classes=study.recipe.classes),
        study.held_groups[usual],
    )
    repeated = len(np.unique(groups)) < len(groups)
    certify_quietly(
        reference, [*outputs, *logits], labels, groups if repeated else None, spec, plan["seed"]
    )
    save(ImageModel(study.recipe, n_members, reference, normal, bool(outputs)), folder / GATE_FILE)
    accuracy = (classes[logits.argmax(axis=2)] == labels).mean(axis=1)
    summary.say(
        f"Trained on {len(study.y):,} images. Each member's accuracy on {len(labels):,} "
        f"others: {', '.join(f'{share:.1%}' for share in accuracy)}.",
        classes=study.recipe.classes,
        accuracy=accuracy.tolist(),
        resumed=resumed,
    )
    if outputs:
        warnings.warn(
            "The main model must not have been trained on the images that certify it, or the "
            "certificate is false. Give images that it never saw with --certify-on.",
            stacklevel=1,
        )
    say_certificate(summary, reference, folder)


def triage_images(
    summary: Summary, folder: Path, given: Given, table: Path, page: Path, device: str | None
) -> None:
    check_results_path(table)
    model, images = open_image_model(folder), ImageSet.open(given.data, "test", every_split=True)
    files = [source for source in images.sources if isinstance(source, Path) and page.exists()]
    files += [path for path in (given.data, given.main_outputs) if path and path.is_file()]
    check_outputs([table, page], [*folder.glob("*.demur"), *files])
    if model.has_main != bool(given.main_outputs):
        was = "with" if model.has_main else "without"
        raise ValueError(
            f"{folder} was certified {was} --main-outputs, so triage must be run {was} it."
        )
    members = Members(folder, model.recipe, choose_device(device))
    members.load_finished(model.n_members)
    if len(members.networks) < model.n_members:
        raise ValueError(f"{folder} has lost member {len(members.networks) + 1}. Train again.")
    with progress() as stage:
        logits, problems = members.read(
            images, lambda n: stage("Triaging", n / len(images.names)), model.normal
        )
    names, readable = np.array(images.names), np.array(problems) == ""
    turned_away = {name: p for name, p in zip(images.names, problems, strict=True) if p}
    for name, problem in turned_away.items():
        warnings.warn(f"{name} is referred, {problem}.", stacklevel=1)

    nothing, outputs = np.empty(0), list(logits[:, readable])
    result = Assessment(nothing.astype(str), nothing, nothing, nothing, nothing.astype(bool))
    if readable.any() and given.main_outputs:
        classes, wanted = model.recipe.classes, images.paths[readable].tolist()
        outputs.insert(0, main_logits(given.main_outputs, classes, wanted, images.paths.tolist()))
    if readable.any():
        result = assess_quietly(model.reference, outputs)
    found = {"why_referred": nothing.astype(str)} | columns_of(result)
    columns = {name: _spread(np.asarray(values), readable) for name, values in found.items()}
    why = np.where(np.isin(problems, (BLANK, UNLIKE)), "implausible", "no data")
    columns["why_referred"] = np.where(readable, columns["why_referred"], why)
    first = {"file": names} | {name: columns[name] for name in _FIRST_COLUMNS}
    write_results(table, [first | {"problem": problems} | columns])
    labels, sources, truth = images.labels, np.flatnonzero(readable), None
    if labels is not None and np.isin(labels[readable], model.recipe.classes).all():
        truth = Truth(np.arange(len(result)), labels[readable])
    said = image_report(
        page,
        model.reference.certificate_,
        result,
        names[readable],
        truth,
        lambda position: thumbnail(images.sources[sources[position]]),
        turned_away,
    )
    if said.verdict:
        say_audit(summary, said.verdict.facts)
    tally = replace(Tally.of(result), rows=len(names), accepted=int(columns["accepted"].sum()))
    tally.referred.update(why[~readable].tolist())
    say_tally(summary, model.reference, tally, result.drift)
    summary.say(f"Wrote {table} and {page}.", output=str(table), unreadable=list(turned_away))


def _spread(values: Labels, readable: Mask) -> Labels:
    """Give images that were turned away an empty label, no confidence, and "not accepted"."""
    spread = np.full(len(readable), np.nan if values.dtype.kind == "f" else 0, dtype=values.dtype)
    if values.dtype.kind in "UO":
        spread[:] = ""
    spread[readable] = values
    return spread
