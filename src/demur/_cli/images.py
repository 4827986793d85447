"""The commands for images: train and triage."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from demur._cli import options as o
from demur._cli.console import Summary, command, progress, tell
from demur._cli.options import Flags
from demur._core.extras import require
from demur._core.notes import warn
from demur._gate.spec import GateSpec

commands = Typer(no_args_is_help=True, help="Train image classifiers, and triage new images.")
_OWN_FLAGS = {
    "If they have times, give time= (--time). ": "",
    "time= (--time) or ": "",
    "groups= (--group)": "--groups",
    " (predict --audit)": "",
    ' method="auto" (--method auto) keeps only what helps.': "",
    " For a bound that holds whatever comes, use the adaptive gate: adapt=True (--adapt).": "",
}
Patients = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of each image's patient: the columns file and patient."),
]
MainOutputs = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Your own model's probabilities: a column of file names, and one per class. Its "
        "labels are kept, and the members are its references. To train, it takes --certify-on: "
        "images that your model never saw.",
    ),
]


@commands.command(
    epilog="Examples:\n\n"
    "demur images train scans/ --max-error 0.05 -o scan-model\n\n"
    "demur images train photos/ --backbone facebook/dinov2-small -o photo-model"
)
@command
def train(
    summary: Summary,
    data: Annotated[
        Path, Argument(help="A folder with a sub-folder for each class, or a MedMNIST .npz.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="The model's folder. Run again to resume in it.")
    ],
    gate: Annotated[GateSpec, Flags(o.GATE, without=("tolerate",), defaults={"max_error": 0.05})],
    members: Annotated[int, Option(min=1, max=100, help="How many classifiers to train.")] = 5,
    backbone: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A pretrained model's Hugging Face name or folder, in place of the small CNN. "
            "Repeatable: members take them in turn.",
        ),
    ] = None,
    freeze: Annotated[
        bool,
        Option("--freeze/--fine-tune", help="Train only a head on the backbone, or all of it."),
    ] = False,
    epochs: Annotated[
        int | None, Option(min=1, help="By default, by the number of images.")
    ] = None,
    size: Annotated[
        int | None,
        Option(
            min=8, max=1024, help="The side in pixels. By default up to 64, or a backbone's own."
        ),
    ] = None,
    certify_on: Annotated[
        Path | None,
        Option(
            metavar="FOLDER",
            help="Images to certify on. By default 30% of a folder, or its val images.",
            rich_help_panel=o.GATE,
        ),
    ] = None,
    groups: Patients = None,
    main_outputs: MainOutputs = None,
    device: o.TorchDevice = None,
    seed: o.Seed = 0,
) -> None:
    """Train independently seeded classifiers, and certify the first by consulting the rest."""
    require("torch", "images")
    summary.reword = _with_own_flags
    import numpy as np

    from demur import ModelReference, save
    from demur._cli.models import gate_arguments
    from demur._cli.summaries import say_certificate
    from demur.torch._device import choose_device
    from demur.torch._images.listings import main_logits
    from demur.torch._images.model import GATE_FILE, ImageModel, Members, backbones_for
    from demur.torch._images.novelty import NormalImages, oddities
    from demur.torch._images.study import prepare_study

    if main_outputs and not certify_on:
        raise ValueError(
            "Your model may have been trained on these images, and then its certificate would be "
            "false. Name images that it never saw with --certify-on."
        )
    place = choose_device(device)
    for images in filter(None, (data, certify_on)):
        if output.resolve().is_relative_to(images.resolve()):
            raise ValueError(f"{output} is inside the input {images}. Write it somewhere else.")
    with progress() as stage:
        backbones = backbones_for(output, backbone or [], size)
        stage("Reading images")
        study = prepare_study(
            data,
            certify_on,
            backbones=backbones,
            frozen=freeze,
            size=size,
            epochs=epochs,
            seed=seed,
            patients=groups,
        )
        classes = study.recipe.classes
        arguments = gate_arguments(gate, np.array(classes))

        # Images that triage would turn away are no part of what is certified.
        normal = NormalImages.fit(study.pixels)
        usual = np.flatnonzero(np.array(oddities(study.held_pixels, normal)) == "")
        if not len(usual):
            raise ValueError("Every image to certify on is blank, or unlike those to train on.")
        main = []
        if main_outputs:
            main = [
                main_logits(
                    main_outputs, list(classes), study.held_names[usual].tolist(), study.names
                )
            ]

        output.mkdir(exist_ok=True)
        ensemble = Members(output, study.recipe, place, backbones)
        ensemble.load_finished(members)
        if n_resumed := len(ensemble.networks):
            tell(f"Resuming: {n_resumed} of {members} members are finished.")
        ensemble.train_rest(
            members,
            study.pixels,
            study.y,
            lambda done, share: stage(f"Training member {done + 1} of {members}", share),
        )
        stage("Certifying")
        logits = ensemble.logits(study.held_pixels[usual])

    y = study.held_labels[usual]
    patients = study.held_groups[usual]
    has_groups = len(np.unique(patients)) < len(patients)
    reference = ModelReference(logits=True, classes=classes)
    reference.certify(
        [*main, *logits], y, groups=patients if has_groups else None, **arguments, random_state=seed
    )
    save(ImageModel(study.recipe, members, reference, normal, bool(main)), output / GATE_FILE)

    accuracy = (np.array(classes)[logits.argmax(axis=2)] == y).mean(axis=1)
    summary.say(
        f"Trained on {len(study.y):,} images. Each member's accuracy on {len(y):,} "
        f"others: {', '.join(f'{share:.1%}' for share in accuracy)}.",
        classes=classes,
        accuracy=accuracy.tolist(),
        resumed=n_resumed,
    )
    say_certificate(summary, reference, output)


@commands.command(epilog="Example: demur images triage scan-model incoming/ -o triage.csv")
@command
def triage(
    summary: Summary,
    folder: Annotated[
        Path, Argument(metavar="MODEL", help="The folder that `demur images train` wrote.")
    ],
    data: Annotated[
        Path, Argument(help="A folder of images, or a MedMNIST .npz (its test images).")
    ],
    output: o.Output,
    report: Annotated[
        Path | None, Option(help="The HTML report. By default beside the table, as .html.")
    ] = None,
    groups: Patients = None,
    main_outputs: MainOutputs = None,
    device: o.TorchDevice = None,
) -> None:
    """Write a table of decisions, and a report with thumbnails of the referred images."""
    require("torch", "images")
    summary.reword = _with_own_flags
    from demur._cli.state_summaries import say_audit
    from demur._cli.summaries import say_tally
    from demur._core.paths import check_outputs
    from demur._files.results import check_results_path, write_results
    from demur.torch._device import choose_device
    from demur.torch._images.image_set import ImageSet
    from demur.torch._images.model import Members, open_image_model
    from demur.torch._images.triage import Triage

    page = report or output.with_suffix(".html")
    check_results_path(output)
    model = open_image_model(folder)
    images = ImageSet.open(data, "test", every_split=True)
    files = [source for source in images.sources if isinstance(source, Path) and page.exists()]
    files += [path for path in (data, main_outputs, groups) if path and path.is_file()]
    check_outputs([output, page], [*folder.glob("*.demur"), *files])
    if model.has_main != bool(main_outputs):
        was = "with" if model.has_main else "without"
        raise ValueError(
            f"{folder} was certified {was} --main-outputs, so triage must be run {was} it."
        )
    ensemble = Members(folder, model.recipe, choose_device(device))
    ensemble.load_finished(model.n_members)
    if len(ensemble.networks) < model.n_members:
        raise ValueError(f"{folder} has lost member {len(ensemble.networks) + 1}. Train again.")

    with progress() as stage:
        logits, problems = ensemble.read(
            images, lambda n: stage("Triaging", n / len(images.names)), model.normal
        )
    decided = Triage.of(model, images, logits, problems, main_outputs)
    for name, problem in decided.turned_away.items():
        warn(f"{name} is referred, {problem}.")
    write_results(output, [decided.columns()])
    findings = decided.write_report(page, groups)

    if findings.verdict:
        say_audit(summary, findings.verdict.facts)
    say_tally(summary, model.reference, decided.tally(), decided.result.drift)
    summary.say(
        f"Wrote {output} and {page}.", output=str(output), unreadable=list(decided.turned_away)
    )


def _with_own_flags(text: str) -> str:
    for usual, own in _OWN_FLAGS.items():
        text = text.replace(usual, own)
    return text
