"""Which columns of a user's files are not features. A model remembers this."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from demur._core.options import option
from demur._data.recording import Recording

ROLES = ("id", "label", "group", "segment", "time")
# Columns that mark exported rows, whose labels are no fair sample.
FROM_A_REVIEW = "demur_review"
FROM_A_STREAM = "demur_stream"
_IN_WINDOWS = ("id", "label", "device", "time")


@dataclass(frozen=True)
class Source:
    id: str | None = option(None, "Names rows, and joins files.", metavar="COLUMN")
    label: str | None = option(None, "The column of labels.", metavar="COLUMN")
    group: str | None = option(
        None, "Keeps the rows of one patient or device together.", metavar="COLUMN"
    )
    ignore: list[str] = option(
        [], "Columns to pass over. Repeatable.", metavar="GLOB", typed_as=list[str] | None
    )
    file_per_view: bool = False
    class_columns: list[str] | None = None  # of model outputs, in the order of the classes
    answers: dict[str, list[str]] | None = None  # or each model's columns of answers
    header: bool | None = None  # whether the text files of fit had one
    transposed: bool = option(
        False,
        "Features are in rows and samples in columns. By default the ids tell.",
        flag="--transpose",
    )
    # A segment may be a feature too.
    segment: str | None = option(
        None, "Each of its values, such as a site, has its own bound.", metavar="COLUMN"
    )
    time: str | None = option(None, "The rows are a log, and this says when.", metavar="COLUMN")
    device: str | None = option(
        None, "Where a row comes from. Each device is followed by itself.", metavar="COLUMN"
    )
    recording: Recording | None = None  # of the windows of fit
    encoding: str | None = option(
        None, "Of text files, if not UTF-8: such as cp1252 or utf-16.", metavar="NAME"
    )
    has_listed_classes: bool = False  # a review was given them, so its class list is closed

    @property
    def by_role(self) -> dict[str, str]:
        return {
            role: name for role in (*ROLES, "device") if (name := getattr(self, role)) is not None
        }

    @property
    def roles(self) -> list[str]:
        return list(self.by_role.values())

    def beside_signals(self, names: Collection[str]) -> "Source":
        """Return the source with a role for each column that `demur windows` adds."""
        usual: dict[str, Any] = {
            role: role for role in _IN_WINDOWS if role in names and getattr(self, role) not in names
        }
        return replace(self, **usual)

    def over(self, remembered: "Source | None") -> "Source":
        """Fill what was not given from what a model remembers."""
        remembered = remembered or Source()
        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value}
        given["ignore"] = [*remembered.ignore, *self.ignore]
        given["encoding"] = self.encoding  # that of earlier files says nothing of these
        return replace(remembered, **given)


def check_fair_sample(columns: Collection[str], place: str) -> None:
    """Refuse rows that a review or a stream asked for, where they must stand for all rows."""
    for marker, origin in ((FROM_A_REVIEW, "a review"), (FROM_A_STREAM, "a stream")):
        if marker in (name.strip().lower() for name in columns):
            raise ValueError(
                f"{place} comes from {origin}, which asks mostly for risky rows. Its labels are no "
                "fair sample, so they cannot certify or measure a model. Train on them, and "
                "certify on a random sample, or give the next file a review of its own."
            )
