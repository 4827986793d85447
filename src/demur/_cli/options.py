"""The flags that commands share. Those of an options class follow from its fields."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from demur._core.options import (
    Declaration,
    check_count,
    check_count_or_zero,
    check_fraction,
    check_share_or_zero,
    flag_of,
)

COLUMNS = "Columns"
GATE = "Gate"
STREAM = "Stream"


def fraction(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise BadParameter("give a number between 0 and 1, such as 0.05 for 5%.")
    return value


def share(value: float | None) -> float | None:
    return value if value in (0, 1) else fraction(value)


@dataclass(frozen=True)
class Flags:
    """Marks a command's parameter: each declared field of its class becomes a flag."""

    panel: str
    without: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)  # where they are not the class's

    def _fields(self, kind: type) -> list[Field[Any]]:
        declared = [entry for entry in fields(kind) if entry.metadata]
        if self.only:
            return [entry for entry in declared if entry.name in self.only]
        return [entry for entry in declared if entry.name not in self.without]

    def parameters(self, kind: type) -> list[Parameter]:
        """Return them as Typer reads them."""
        parameters = []
        for entry in self._fields(kind):
            declaration: Declaration = entry.metadata["option"]
            default = self.defaults.get(entry.name, entry.default)
            if default is MISSING:  # a list or a dict
                default = None
            elif default is True:  # its flag turns it off
                default = False
            flag = Option(
                declaration.flag or flag_of(entry.name),
                help=declaration.help,
                metavar=declaration.metavar,
                callback=_CALLBACKS.get(declaration.check),
                min=_LEAST.get(declaration.check),
                show_default=not isinstance(default, bool | None),
                rich_help_panel=self.panel,
            )
            annotation: Any = Annotated[declaration.typed_as or entry.type, flag]
            parameters.append(
                Parameter(
                    entry.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                )
            )
        return parameters

    def build(self, kind: type, typed: dict[str, Any]) -> Any:
        """Take this class's flags out of `typed`, and return the options."""
        options = {}
        for entry in self._fields(kind):
            parse = entry.metadata["option"].parse
            given = typed.pop(entry.name)
            if given is not None and (parse or given != ""):
                options[entry.name] = parse(given) if parse else given
        return kind(**options)


_CALLBACKS: dict[Any, Any] = {check_fraction: fraction, check_share_or_zero: share}
_LEAST: dict[Any, int] = {check_count: 1, check_count_or_zero: 0}

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
Data = Annotated[
    list[Path],
    Argument(
        help="One table, or a file per view or model: text, JSON Lines, xlsx, Parquet, h5ad, mat, "
        "npy, npz."
    ),
]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
LabelsFile = Annotated[
    Path | None, Option(metavar="FILE", help="A file of labels.", rich_help_panel=COLUMNS)
]
Encoders = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=MODEL",
        help="Read a column of texts or images with a pretrained model, by hub name or folder.",
        rich_help_panel=COLUMNS,
    ),
]
HasHeader = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether text files have a header. By default their first rows tell.",
        rich_help_panel=COLUMNS,
        show_default=False,
    ),
]
ViewPatterns = Annotated[
    list[str] | None,
    Option(
        "--view",
        metavar="NAME=GLOB",
        help="A view's columns: a glob, a list A,B, a range A:Z, or * for those left. Repeatable. "
        "By default, a file or a prefix before _ or .",
        rich_help_panel=COLUMNS,
    ),
]
NaIsClass = Annotated[
    bool | None,
    Option(
        "--na-is-class/--na-is-missing",
        help="What the label NA means. By default it is missing, unless its rows stand apart.",
        rich_help_panel=COLUMNS,
        show_default=False,
    ),
]
Alpha = Annotated[float, Option(callback=fraction, help="How often a sound view may be flagged.")]
HeadName = Annotated[
    str,
    Option(
        help="auto may select columns and read across views; kernel never does. With "
        "precomputed, a view's first columns are your own network's evidence for the classes."
    ),
]
Believe = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="A column or view that is never repaired, quarantined or taken as ids. Repeatable.",
        rich_help_panel=COLUMNS,
    ),
]
InOrder = Annotated[
    bool, Option("--stream", help="The rows are in the order they came: quarantine lasting faults.")
]
StateFile = Annotated[
    Path,
    Argument(metavar="STATE", help="The --state file of `demur review`, `predict` or `serve`."),
]
Swap = Annotated[
    bool,
    Option("--swap", help="Let the state go on under this other model.", rich_help_panel=STREAM),
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds random splits and training.")]
TorchDevice = Annotated[
    str | None, Option(help="Such as cpu or cuda:1. By default CUDA, if present.")
]
Prediction = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="What the model said, in a log. Or a path, as in a.0.b.",
        rich_help_panel=COLUMNS,
    ),
]
Confidence = Annotated[
    str | None,
    Option(metavar="COLUMN", help="How sure it was: any score.", rich_help_panel=COLUMNS),
]
Logits = Annotated[bool, Option("--logits", help="The outputs are logits.")]
Classes = Annotated[
    str | None, Option(metavar="A,B,...", help="Each column's class, if not its name.")
]


def class_names(typed: str | None) -> list[str]:
    return [name.strip() for name in typed.split(",")] if typed else []
