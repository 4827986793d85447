"""What `demur certify` does, and the certifying step of the other commands."""

import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from demur._batch.for_model import load_fitted, open_for, rows_counted_from
from demur._batch.kinds import kind_of
from demur._cli.console import Summary, progress
from demur._core.arrays import Labels
from demur._core.atomic import check_output
from demur._gate.estimator import GatedEstimator, certify_seeded, remember_source
from demur._gate.target import Target
from demur._store.model_file import save
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes, labelled, matched
from demur._tables.roles import check_roles_found
from demur._tables.source import ROLES


@dataclass(frozen=True)
class Goal:
    """The gate's flags, as they were typed."""

    max_error: float | None
    confidence_level: float
    by_class: bool
    max_miss: list[str] | None = None
    min_confidence: str = "auto"
    coverage: float = 0.95
    tolerate: int = 0

    @property
    def is_set(self) -> bool:
        asked = (self.by_class, self.tolerate, self.min_confidence != "auto")
        return bool(self.max_error or self.max_miss or any(asked))

    def options(self, classes: Labels) -> dict[str, Any]:
        """Return the arguments of `certify`, checked."""
        if not self.max_error and not self.max_miss:
            raise ValueError("There is no bound to certify: give --max-error, --max-miss or both.")
        misses: dict[Any, float] = {}
        for given in sorted(self.max_miss or [], key=lambda text: "=" in text):
            name, _, rate = (part.strip() for part in given.rpartition("="))
            code = matched([name], classes).get(name)
            labels = classes.tolist() if not name else [name if code is None else classes[code]]
            misses |= dict.fromkeys(labels, _number(rate, "--max-miss takes R or CLASS=R"))
        floor: float | str = self.min_confidence
        if floor != "auto":
            floor = _number(self.min_confidence, "--min-confidence takes auto or a number")
        options: dict[str, Any] = asdict(self) | {
            "max_miss": misses or None,
            "min_confidence": floor,
        }
        try:
            Target.checked(classes, **options)
        except ValueError as error:
            flags = [f"--{name.replace('_', '-')}" for name in options if name in str(error)]
            raise ValueError(f"{', '.join(flags)}: {error}") from None
        return options

    def certify(
        self, model: GatedEstimator, X: Any, y: Labels, groups: Any, classes: Labels, seed: int
    ) -> None:
        # The certificate, which is printed next, carries this advice.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Cannot certify")
            certify_seeded(model, X, y, groups, self.options(classes), seed)


def _number(text: str, usage: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{usage}, such as 0.05, not {text!r}.") from None


def say_certificate(summary: Summary, model: GatedEstimator, output: Path) -> None:
    if certificate := getattr(model, "certificate_", None):
        summary.say(str(certificate), certificate=asdict(certificate))
    else:
        summary.say("Not certified: give --max-error, or run `demur certify`.", certificate=None)
    summary.say(f"Wrote {output}.", output=str(output))


def certify_again(
    summary: Summary, path: Path, inputs: Inputs, output: Path, goal: Goal, seed: int
) -> None:
    check_output(output, [path, *inputs.files])
    model = load_fitted(path)
    goal.options(classes := model.classes_)
    dataset, source = open_for(model, replace(inputs, splits=("val", "test", "train")), ROLES)
    # Without its group column, a grouped model's certificate would claim too much.
    check_roles_found(dataset.sheets, label=source.label, group=source.group)
    with progress() as stage, rows_counted_from(1):
        stage("Certifying")
        rows = labelled(dataset.whole(), classes.tolist())
        y, X = as_classes(rows.texts["label"], classes), kind_of(model).as_input(model, rows.parts)
        goal.certify(model, X, y, rows.texts.get("group"), classes, seed)
    remember_source(model, source)
    save(model, output)
    say_certificate(summary, model, output)
