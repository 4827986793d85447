"""Decisions on new images, those that could not be read among them."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from demur._core.arrays import Floats, Labels, Mask
from demur._core.class_list import ClassList
from demur._data.images.pixels import thumbnail
from demur._files.results import Columns
from demur._gate.assessment import Assessment, DriftWarning
from demur._reports.labelled import Truth
from demur._reports.page import ReportFacts, image_report
from demur._reports.tally import Tally
from demur.torch._images.image_set import ImageSet
from demur.torch._images.listings import main_logits, patient_numbers
from demur.torch._images.model import ImageModel
from demur.torch._images.novelty import BLANK, UNLIKE

_FIRST_COLUMNS = ("label", "confidence", "accepted", "score")


@dataclass(frozen=True)
class Triage:
    model: ImageModel
    images: ImageSet
    problems: list[str]  # of each image, or ""
    result: Assessment  # of those that have none

    @classmethod
    def of(
        cls,
        model: ImageModel,
        images: ImageSet,
        logits: Floats,
        problems: list[str],
        main_outputs: Path | None,
    ) -> "Triage":
        readable = np.array(problems) == ""
        if not readable.any():
            nothing = np.empty(0)
            result = Assessment(
                nothing.astype(str), nothing, nothing, nothing, nothing.astype(bool)
            )
            return cls(model, images, problems, result)
        outputs = list(logits[:, readable])
        if main_outputs:
            wanted = images.paths[readable].tolist()
            outputs.insert(
                0, main_logits(main_outputs, model.recipe.classes, wanted, images.paths.tolist())
            )
        with warnings.catch_warnings(action="ignore", category=DriftWarning):  # the summary has it
            return cls(model, images, problems, model.reference.assess(outputs))

    @cached_property
    def readable(self) -> Mask:
        return np.asarray(np.array(self.problems) == "")

    @cached_property
    def turned_away(self) -> dict[str, str]:
        pairs = zip(self.images.names, self.problems, strict=True)
        return {name: problem for name, problem in pairs if problem}

    @cached_property
    def _why_turned_away(self) -> Labels:
        return np.where(np.isin(self.problems, (BLANK, UNLIKE)), "implausible", "no data")

    def columns(self) -> Columns:
        of_readable = {"why_referred": np.empty(0, str)} | self.result.columns()
        columns = {name: self._spread(np.asarray(values)) for name, values in of_readable.items()}
        columns["why_referred"] = np.where(
            self.readable, columns["why_referred"], self._why_turned_away
        )
        first = {"file": np.array(self.images.names)} | {
            name: columns[name] for name in _FIRST_COLUMNS
        }
        return first | {"problem": self.problems} | columns

    def _spread(self, values: Labels) -> Labels:
        """Give images that were turned away an empty label, no confidence, and "not accepted"."""
        spread = np.full(
            len(self.readable), np.nan if values.dtype.kind == "f" else 0, dtype=values.dtype
        )
        if values.dtype.kind in "UO":
            spread[:] = ""
        spread[self.readable] = values
        return spread

    def tally(self) -> Tally:
        tally = replace(
            Tally.of(self.result),
            rows=len(self.readable),
            accepted=int(np.sum(self.columns()["accepted"])),
        )
        tally.referred.update(self._why_turned_away[~self.readable].tolist())
        return tally

    def write_report(self, page: Path, patients: Path | None) -> ReportFacts:
        labels = self.images.labels
        truth = None
        if labels is not None and np.isin(labels[self.readable], self.model.recipe.classes).all():
            groups = patient_numbers(patients, self.images.paths, self.images.patients)[
                self.readable
            ]
            counts_groups = self.model.reference.certificate_.unit == "groups"
            has_groups = counts_groups or len(np.unique(groups)) < len(groups)
            classes = np.asarray(self.result.classes)
            rows = np.arange(len(self.result))
            truth = Truth(
                rows,
                labels[self.readable],
                classes,
                ClassList.of_classes(classes),
                groups if has_groups else None,
            )
        positions = np.flatnonzero(self.readable)
        return image_report(
            page,
            self.model.reference.certificate_,
            result=self.result,
            names=np.array(self.images.names)[self.readable],
            truth=truth,
            thumbnail=lambda row: thumbnail(self.images.sources[positions[row]]),
            problems=self.turned_away,
        )
