"""What `demur certify` does, and the certifying step of the other commands."""

import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur._batch.for_model import Model, load_fitted, open_for, rows_counted_from
from demur._cli.console import Summary, progress
from demur._core.arrays import Labels
from demur._core.atomic import check_output
from demur._core.checks import encode_groups
from demur._core.splits import one_per_group
from demur._store.model_file import save
from demur._tables.dataset import Rows
from demur._tables.inputs import Inputs
from demur._tables.labels import as_classes, labelled
from demur._tables.roles import check_roles_found
from demur._tables.source import ROLES


@dataclass(frozen=True)
class Goal:
    max_error: float
    confidence_level: float
    by_class: bool

    def certify(self, model: Model, X: Any, y: Labels, groups: Labels | None, seed: int) -> None:
        codes = encode_groups(groups, len(y))
        if codes is not None and codes.max() + 1 < len(y):
            rows = one_per_group(codes, np.random.default_rng(seed))
            X = Rows(X, {}).take(rows).parts if isinstance(X, dict) else X[:, rows]
            y = y[rows]
        # The certificate, which is printed next, carries this advice.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Cannot certify")
            model.certify(X, y, **asdict(self))


def say_certificate(summary: Summary, model: Model, output: Path) -> None:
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
    dataset, source = open_for(model, replace(inputs, splits=("val", "test", "train")), ROLES)
    # Without its group column, a grouped model's certificate would claim too much.
    check_roles_found(dataset.sheets, label=source.label, group=source.group)
    with progress() as stage, rows_counted_from(1):
        stage("Certifying")
        rows = labelled(dataset.whole())
        y = as_classes(rows.texts["label"], model.classes_)
        goal.certify(model, rows.parts, y, rows.texts.get("group"), seed)
    model._source = source
    save(model, output)
    say_certificate(summary, model, output)
