"""Which columns of a user's files are not features. A model remembers this."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

ROLES = ("id", "label", "group", "segment", "time")
_IN_WINDOWS = ("id", "label", "device", "time")


@dataclass(frozen=True)
class Source:
    id: str | None = None
    label: str | None = None
    group: str | None = None
    ignore: list[str] = field(default_factory=list)
    file_per_view: bool = False
    class_columns: list[str] | None = None  # of model outputs, in the order of the classes
    answers: dict[str, list[str]] | None = None  # or each model's columns of answers
    header: bool | None = None  # whether the text files of fit had one
    transposed: bool = False  # as told to fit
    segment: str | None = None  # which may be a feature too
    time: str | None = None
    device: str | None = None

    @property
    def by_role(self) -> dict[str, str]:
        return {
            role: name for role in (*ROLES, "device") if (name := getattr(self, role)) is not None
        }

    @property
    def roles(self) -> list[str]:
        return list(self.by_role.values())

    def beside_signals(self, names: Collection[str]) -> "Source":
        """The columns that `demur windows` adds need no flag."""
        usual: dict[str, Any] = {
            role: role for role in _IN_WINDOWS if role in names and getattr(self, role) not in names
        }
        return replace(self, **usual)

    def over(self, remembered: "Source | None") -> "Source":
        """Fill what was not given from what a model remembers."""
        remembered = remembered or Source()
        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value}
        given["ignore"] = [*remembered.ignore, *self.ignore]
        return replace(remembered, **given)
