"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option


def fraction(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise BadParameter("give a number between 0 and 1, such as 0.05 for 5%.")
    return value


def share(value: float | None) -> float | None:
    return value if value == 1 else fraction(value)


_COLUMNS, _GATE, _STATE = "Columns", "Gate", "With a state"

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
Data = Annotated[
    list[Path],
    Argument(
        help="One table, or a file per view or model: text, xlsx, Parquet, h5ad, mat, npy, npz."
    ),
]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="The column of labels.", rich_help_panel=_COLUMNS)
]
Labels = Annotated[
    Path | None, Option(metavar="FILE", help="A file of labels.", rich_help_panel=_COLUMNS)
]
Id = Annotated[
    str | None,
    Option("--id", metavar="COLUMN", help="Names rows, and joins files.", rich_help_panel=_COLUMNS),
]
Group = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="Keeps the rows of one patient or device together.",
        rich_help_panel=_COLUMNS,
    ),
]
Segment = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="Each of its values, such as a site, has its own bound.",
        rich_help_panel=_COLUMNS,
    ),
]
Time = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="The rows are a log, and this says when.", rich_help_panel=_COLUMNS
    ),
]
DeviceColumn = Annotated[
    str | None,
    Option(
        "--device",
        metavar="COLUMN",
        help="Where a row comes from. Each device is followed by itself.",
        rich_help_panel=_COLUMNS,
    ),
]
Encoders = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=MODEL",
        help="Also read a text with a sentence encoder, by hub name or folder.",
        rich_help_panel=_COLUMNS,
    ),
]
MaxReferred = Annotated[
    float | None,
    Option(
        callback=fraction,
        metavar="R",
        help="In place of --max-error: refer about this share, and find the bound.",
        rich_help_panel=_GATE,
    ),
]
Ignore = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Columns to pass over. Repeatable.", rich_help_panel=_COLUMNS),
]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether text files have a header. By default their first rows tell.",
        rich_help_panel=_COLUMNS,
        show_default=False,
    ),
]
MaxError = Annotated[
    float | None,
    Option(
        callback=fraction,
        metavar="R",
        help="The highest error rate allowed among accepted rows, such as 0.02.",
        rich_help_panel=_GATE,
    ),
]
MaxMiss = Annotated[
    list[str] | None,
    Option(
        metavar="[CLASS,...=]R",
        help="The highest share of a class that may be accepted under another label. Repeatable.",
        rich_help_panel=_GATE,
    ),
]
MinConfidence = Annotated[
    str,
    Option(
        metavar="C",
        help="Refer rows below this confidence. auto refers the least sure 2%; 0 none.",
        rich_help_panel=_GATE,
    ),
]
Coverage = Annotated[
    float,
    Option(
        callback=fraction, help="How often the shortlist holds the truth.", rich_help_panel=_GATE
    ),
]
Tolerate = Annotated[
    int,
    Option(help="With 1, keep a bound whatever any one view holds.", rich_help_panel=_GATE),
]
Views = Annotated[
    list[str] | None,
    Option(
        "--view",
        metavar="NAME=GLOB",
        help="A view's columns. Repeatable. By default, a file or a prefix before _ or .",
        rich_help_panel=_COLUMNS,
    ),
]
Transpose = Annotated[
    bool,
    Option(
        "--transpose",
        help="Features are in rows and samples in columns. By default the ids tell.",
        rich_help_panel=_COLUMNS,
    ),
]
NaIsClass = Annotated[
    bool | None,
    Option(
        "--na-is-class/--na-is-missing",
        help="What the label NA means. By default it is missing, unless its rows stand apart.",
        rich_help_panel=_COLUMNS,
        show_default=False,
    ),
]
Alpha = Annotated[float, Option(callback=fraction, help="How often a sound view may be flagged.")]
Head = Annotated[
    str, Option(help="auto may also select columns and add boosted trees; kernel never does.")
]
Believe = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="A column or view that is never repaired or quarantined. Repeatable.",
        rich_help_panel=_COLUMNS,
    ),
]
Stream = Annotated[
    bool, Option("--stream", help="The rows are in the order they came: quarantine lasting faults.")
]
AuditShare = Annotated[
    float | None,
    Option(
        callback=share,
        metavar="SHARE",
        help="Mark this share of accepted rows for a person to label.",
    ),
]
StateFile = Annotated[
    Path, Argument(metavar="STATE", help="The --state file of `demur predict` or `demur serve`.")
]
Adapt = Annotated[
    bool,
    Option(
        "--adapt",
        help="Keep the bound under any drift, by the labels that people give.",
        rich_help_panel=_STATE,
    ),
]
AdaptiveError = Annotated[
    float | None,
    Option(
        callback=fraction,
        metavar="R",
        help="The adaptive gate's bound, if not the certificate's.",
        rich_help_panel=_STATE,
    ),
]
RefitEvery = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="As labels come, fit the model again after every N rows.",
        rich_help_panel=_STATE,
    ),
]
MaxWaiting = Annotated[
    int | None,
    Option(
        min=1,
        metavar="N",
        help="With --adapt, refer rows while N audits lack a label. 300 at first.",
        rich_help_panel=_STATE,
    ),
]
Swap = Annotated[
    bool,
    Option("--swap", help="Let the state go on under this other model.", rich_help_panel=_STATE),
]
ReferIfRefuted = Annotated[
    bool | None,
    Option(
        "--refer-if-refuted/--accept-if-refuted",
        help="What happens while the audit has refuted a promise. At first, every row is referred.",
        show_default=False,
        rich_help_panel=_STATE,
    ),
]
NoReadings = Annotated[
    bool,
    Option(
        "--no-readings", help="From now on, keep no readings in the ledger.", rich_help_panel=_STATE
    ),
]
Level = Annotated[
    float,
    Option(callback=fraction, help="The chance that the bound holds.", rich_help_panel=_GATE),
]
ByClass = Annotated[
    bool,
    Option(
        "--by-class", help="Bound the error within each predicted class.", rich_help_panel=_GATE
    ),
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds random splits and training.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. By default CUDA, if present.")]
