"""The `demur images` commands and their help."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from demur._cli import options as o
from demur._cli.arguments import gate_spec
from demur._cli.console import command
from demur._core.extras import require

images = Typer(no_args_is_help=True, help="Train image classifiers, and triage new images.")
MainOutputs = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Your own model's probabilities: a column of file names, and one per class. Its "
        "labels are kept, and the members are its references. It must not have been trained on the "
        "images that certify it.",
    ),
]


@images.command(
    epilog="Examples:\n\n"
    "demur images train scans/ --max-error 0.05 -o scan-model\n\n"
    "demur images train photos/ --backbone facebook/dinov2-small -o photo-model"
)
def train(
    data: Annotated[
        Path, Argument(help="A folder with a sub-folder for each class, or a MedMNIST .npz.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="The model's folder. Run again to resume in it.")
    ],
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
            rich_help_panel="Gate",
        ),
    ] = None,
    groups: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A table of each image's patient: the columns file and patient."
        ),
    ] = None,
    main_outputs: MainOutputs = None,
    max_error: o.MaxError = 0.05,
    confidence_level: o.Level = 0.95,
    by_class: o.ByClass = False,
    max_miss: o.MaxMiss = None,
    min_confidence: o.MinConfidence = "auto",
    coverage: o.Coverage = 0.95,
    max_referred: o.MaxReferred = None,
    device: o.Device = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Train independently seeded classifiers, and certify the first by consulting the rest."""
    with command(as_json) as summary:
        require("torch", "images")
        from demur._cli.images import Given, train_members

        plan = {"backbones": backbone or [], "frozen": freeze, "size": size, "epochs": epochs}
        spec = gate_spec(
            max_error, confidence_level, by_class, max_miss, min_confidence, coverage, max_referred
        )
        given = Given(data, certify_on, groups, main_outputs)
        train_members(summary, given, output, members, spec, device, plan | {"seed": seed})


@images.command(epilog="Example: demur images triage scan-model incoming/ -o triage.csv")
def triage(
    model: Annotated[Path, Argument(help="The folder that `demur images train` wrote.")],
    data: Annotated[
        Path, Argument(help="A folder of images, or a MedMNIST .npz (its test images).")
    ],
    output: o.Output,
    report: Annotated[
        Path | None, Option(help="The HTML report. By default beside the table, as .html.")
    ] = None,
    main_outputs: MainOutputs = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Write a table of decisions, and a report with thumbnails of the referred images."""
    with command(as_json) as summary:
        require("torch", "images")
        from demur._cli.images import Given, triage_images

        given = Given(data, None, None, main_outputs)
        triage_images(summary, model, given, output, report or output.with_suffix(".html"), device)
