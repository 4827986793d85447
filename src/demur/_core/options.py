"""Declare an option once, as a field: its default, its check and its help.

The command line makes its flags from these fields. So this module imports nothing that is slow.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

Check = Callable[[str, Any], Any]
_LARGEST_COUNT = 10**15
_SMALLEST_FRACTION = 1e-12


class OptionError(ValueError):
    """A bad value of some named options, so that the command line can name their flags."""

    def __init__(self, message: str, *options: str) -> None:
        super().__init__(message)
        self.options = options


@dataclass(frozen=True)
class Declaration:
    help: str
    check: Check | None = None  # of any value but None. It returns the value to keep
    metavar: str | None = None
    flag: str | None = None  # if it is not the field's name
    typed_as: Any = None  # on the command line, if that is not the field's type
    parse: Callable[[Any], Any] | None = None  # from what was typed to the field's value


def option(default: Any, help: str, check: Check | None = None, **on_command_line: Any) -> Any:
    metadata = {"option": Declaration(help, check, **on_command_line)}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def check_options(options: Any) -> None:
    """Check the fields of a frozen dataclass. None is allowed where it is the default."""
    for declared in fields(options):
        check = declared.metadata["option"].check if declared.metadata else None
        value = getattr(options, declared.name)
        if check and not (value is None and declared.default is None):
            object.__setattr__(options, declared.name, check(declared.name, value))


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def both_spellings(name: str) -> str:
    return f"{name} ({flag_of(name)})"


def check_fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise OptionError(f"{name} must be a number strictly between 0 and 1, not {value!r}.")
    return _not_too_small(name, float(value))


def _not_too_small(name: str, value: float) -> float:
    if value < _SMALLEST_FRACTION:
        raise OptionError(f"{name} must be at least {_SMALLEST_FRACTION:g}, not {value!r}.")
    return value


def check_share(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise OptionError(f"{name} must be a number above 0 and at most 1, not {value!r}.")
    return _not_too_small(name, float(value))


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if int(value) > _LARGEST_COUNT:
        raise OptionError(f"{name} must be at most {_LARGEST_COUNT:,}.")
    return int(value)


def check_share_or_zero(name: str, value: object) -> float:
    return 0.0 if value == 0 and value is not False else check_share(name, value)


def check_count_or_zero(name: str, value: object) -> int:
    return check_count(name, value, 0)


def check_switch(name: str, value: object) -> bool:
    if type(value).__name__ != "bool":  # NumPy's has that name too
        raise OptionError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
