"""What is asked of a stream, through any door."""

import operator
from dataclasses import dataclass, replace
from typing import Any

from demur._core.options import (
    OptionError,
    both_spellings,
    check_count,
    check_count_or_zero,
    check_fraction,
    check_options,
    check_share_or_zero,
    check_switch,
    option,
)

NEW_STATES_AUDIT = 0.05  # with no marks, nothing could refute a certificate that has gone stale
_KEPT = ("audit", "max_error", "refit_every", "max_waiting", "show", "device", "agree")


def _check_names(name: str, value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(text, str) for text in names):
        raise OptionError(f"{name} takes the names of columns, not {value!r}.", name)
    return list(dict.fromkeys(filter(None, names)))


@dataclass(frozen=True)
class StreamOptions:
    audit: float | None = option(
        None,
        "Mark this share of accepted rows for a person to label. A new state marks 0.05.",
        check_share_or_zero,
        metavar="SHARE",
    )
    adapt: bool = option(
        False, "Keep the bound under any drift, by the labels that people give.", check_switch
    )
    max_error: float | None = option(
        None, "The adaptive gate's bound, if not the certificate's.", check_fraction, metavar="R"
    )
    refit_every: int | None = option(
        None,
        "As labels come, fit the model again after every N rows. 0 never does.",
        check_count_or_zero,
        metavar="N",
    )
    max_waiting: int | None = option(
        None,
        "With --adapt, hold rows while N audits lack a label. 50 at first.",
        check_count,
        metavar="N",
    )
    refer_if_refuted: bool | None = option(
        None,
        "What happens while the audit has refuted a promise. At first, every row is referred.",
        check_switch,
        flag="--refer-if-refuted/--accept-if-refuted",
    )
    keep_readings: bool = option(
        True,
        "From now on, keep no readings in the ledger.",
        check_switch,
        flag="--no-readings",
        parse=operator.not_,
    )
    show: list[str] | None = option(
        None,
        "A column that reviewers must see, such as a text or a link. Repeatable.",
        _check_names,
        metavar="COLUMN",
    )
    agree: int | None = option(
        None,
        "Settle a row once N people give it the same label. 1 at first.",
        check_count,
        metavar="N",
    )
    random_state: Any = None  # of the adaptive gate's coins. None makes them a secret
    seed: int = 0  # of the marks that go by id
    device: str | None = None  # the field of a request that names it
    default_audit: float = 0.0  # the share that is marked until `audit` is given

    def __post_init__(self) -> None:
        check_options(self)

    def over(self, stored: "StreamOptions | None") -> "StreamOptions":
        """Return these options, with the state's own in place of those that were not given."""
        if stored is None:
            return self
        kept = {name: getattr(stored, name) for name in _KEPT if getattr(self, name) is None}
        return replace(
            self, **kept, seed=self.seed or stored.seed, default_audit=stored.default_audit
        )

    @property
    def marked_share(self) -> float:
        """The share of accepted rows that a fixed gate marks for audit."""
        return self.default_audit if self.audit is None else self.audit

    def refuse_unless_adaptive(self) -> None:
        for name in ("max_error", "refit_every", "max_waiting"):
            if getattr(self, name):
                raise ValueError(
                    f"{both_spellings(name)} is for the adaptive gate: give adapt=True (--adapt)."
                )
