"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option


def fraction(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise BadParameter("give a number between 0 and 1, such as 0.05 for 5%.")
    return value


_COLUMNS, _GATE = "Columns", "Gate"
_MAX_ERROR = Option(
    callback=fraction,
    metavar="R",
    help="The highest error rate allowed among accepted rows, such as 0.02.",
    rich_help_panel=_GATE,
)

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
Data = Annotated[
    list[Path],
    Argument(
        help="One table, or one file a view or model: CSV, TSV, xlsx, Parquet, mat, npy, npz."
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
MaxError = Annotated[float, _MAX_ERROR]
OptionalMaxError = Annotated[float | None, _MAX_ERROR]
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
