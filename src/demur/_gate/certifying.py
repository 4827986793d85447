"""From labelled rows to a predictor with a gate and its certificate."""

import warnings
from dataclasses import replace

import numpy as np

from demur._core.arrays import Ints, alike_rows
from demur._core.checks import encode_groups, listed
from demur._core.repeats import Repeats
from demur._core.splits import independent_rows
from demur._gate.certificate import Certificate, identified
from demur._gate.certified_gate import CertifiedGate, Ruling
from demur._gate.predictor import Predictor
from demur._gate.scorer import Scorer
from demur._gate.spec import GateSpec
from demur._inputs.batch import Batch


def certified(
    predictor: Predictor, batch: Batch, truth: Ints, spec: GateSpec, seed: int = 0
) -> Predictor:
    if refusal := spec.refusal(predictor.scorer):
        raise ValueError(refusal)
    if (rows := _independent(predictor, batch, truth, seed)) is not None:
        batch, truth = batch.take(rows), truth[rows]
    candidates = predictor.scorer.candidates(batch.cells, truth)
    if candidates.rows is not None:
        batch, truth = batch.take(candidates.rows), truth[candidates.rows]
    unit = "groups" if "groups" in batch.roles else "rows"
    tried = (
        (scorer, *CertifiedGate.fit(scorer, spec, share, unit, batch.cells, truth))
        for scorer, share in zip(candidates.scorers, candidates.shares, strict=True)
    )
    scorer, gate, ruling = max(tried, key=_accepted)
    certificate = identified(_certificate(scorer, gate, ruling, truth), gate.drift.edges)
    if certificate.advice:
        warnings.warn(certificate.advice, stacklevel=4)
    return replace(predictor, scorer=scorer, gate=gate, certificate=certificate)


def _accepted(tried: tuple[Scorer, CertifiedGate, Ruling]) -> int:
    *_, ruling = tried
    return int(ruling.accepted.sum())


def up_to_date(predictor: Predictor) -> Predictor:
    """Return a stored predictor, certified again on the rows that it holds if it is outdated."""
    scorer, old, before = predictor.scorer, predictor.gate, predictor.certificate
    if not (old and before and old.outdated):
        return predictor
    asked = old.spec, old.level_share, old.unit
    gate, ruling = CertifiedGate.fit(scorer, *asked, old.kept_cells(), old.truth)
    certificate = replace(_certificate(scorer, gate, ruling, old.truth), id=before.id)
    if certificate.advice and not before.advice:
        advice = (
            "This model's certificate was of a kind that could be false, and was tested anew on "
            f"the rows that it holds. To accept more, certify again. {certificate.advice}"
        )
        warnings.warn(advice, stacklevel=2)
        certificate = replace(certificate, advice=advice)
    gate, certificate = replace(gate, drift=old.drift), replace(certificate, note=before.note)
    return replace(predictor, gate=gate, certificate=certificate)


def _independent(predictor: Predictor, batch: Batch, truth: Ints, seed: int) -> Ints | None:
    """Return the rows that count, if not all do."""
    marks, fitted = predictor.scorer.marks(batch.cells), predictor.fitted_rows
    if fitted and (shared := fitted.found_among(marks)):
        raise ValueError(
            f"{shared} of these rows were given to fit. A certificate holds only on rows that "
            "nothing was fitted on: split the labelled rows in two."
        )
    groups, known = batch.roles.get("groups"), fitted and fitted.groups
    if groups is None:
        if known:
            warnings.warn(
                "fit was given groups, and certify none. The certificate holds only if each of "
                "these rows is of another group, and of none that fit saw.",
                stacklevel=5,
            )
        Repeats.among(marks, batch.cells.matrices, truth).warn_of_copies()
        return None
    rows = independent_rows(np.asarray(encode_groups(groups, len(groups))), marks, truth, seed)
    if not known or not (seen := known.among(groups[rows])).any():
        return rows
    examples = listed(groups[rows[seen]].tolist(), 3)
    told = f"{seen.sum():,} of these groups were given to fit: {examples}"
    if known.may_be_numbered_anew(groups):
        warnings.warn(
            f"{told}. Both sets of groups only count upwards, so they are taken as different. If "
            "they are the same, the certificate is false: split the groups in two.",
            stacklevel=5,
        )
        return rows
    if seen.all():
        raise ValueError(f"{told}. A certificate holds only on new groups: split them in two.")
    warnings.warn(f"{told}. They are left out of the certificate.", stacklevel=5)
    return rows[~seen]


def _certificate(scorer: Scorer, gate: CertifiedGate, ruling: Ruling, truth: Ints) -> Certificate:
    spec, labels, scored = gate.spec, scorer.classes.tolist(), ruling.scored
    rule = gate.rule(scorer, np.ones(len(scorer.parts), dtype=bool))
    rule, accepted = rule.spared or rule, ruling.accepted
    wrong = accepted & (ruling.decision.predicted != truth)
    complete = scored.patterns.all(axis=1)
    described = complete if complete.any() else ~complete
    patterns = [
        {
            "missing": [scorer.parts[p] for p in np.flatnonzero(~scored.patterns[rows[0]])],
            "rows": len(rows),
            "accepted": int(accepted[rows].sum()),
            "errors": int(wrong[rows].sum()),
        }
        for rows in sorted(alike_rows(scored.patterns), key=len, reverse=True)
    ]
    counts = (
        np.bincount(truth[rows & described], minlength=len(labels)).tolist()
        for rows in (accepted, wrong)
    )
    by_label = dict(zip(labels, rule.thresholds.tolist(), strict=True))
    # Where only thresholds below the automatic floor pass, the floor is not in force.
    in_force = complete.any() and bool((rule.thresholds >= rule.floor).all())
    advice = rule.advice
    if advice and accepted[complete].any() and scored.guess.spared is not None:
        advice = advice.replace("every row is", "rows that need no reference are")
    return Certificate(
        rows=int(described.sum()),
        accepted=int(accepted[described].sum()),
        errors=int(wrong[described].sum()),
        bound=spec.max_error,
        level=spec.level,
        threshold=by_label if spec.by_class or spec.max_miss else by_label[labels[0]],
        by_true_class=dict(zip(labels, zip(*counts, strict=True), strict=True)),
        advice=advice,
        by_class=spec.by_class,
        max_miss=spec.max_miss,
        min_confidence=rule.floor_confidence if in_force else 0.0,
        floor_share=float((scored.score[complete] < rule.floor).mean()) if in_force else 0.0,
        coverage=spec.coverage,
        tolerate=spec.tolerate,
        unit=gate.unit,
        patterns=[] if complete.all() else patterns,
    )
