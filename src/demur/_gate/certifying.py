"""From labelled rows to a predictor with a gate and its certificate."""

import warnings
from dataclasses import replace

import numpy as np

from demur._core.arrays import Ints
from demur._core.checks import encode_groups, listed
from demur._core.repeats import Repeats
from demur._core.splits import independent_rows
from demur._gate.certificate import identified
from demur._gate.certified_gate import CertifiedGate, Ruling
from demur._gate.describing import certificate_of
from demur._gate.logs import in_time_order, thinned, warn_of_memory
from demur._gate.predictor import Predictor
from demur._gate.risk_control import flawless_rows
from demur._gate.scorer import Scorer
from demur._gate.segments import Segments, check_segments
from demur._gate.spec import GateSpec
from demur._inputs.batch import Batch


def certified(
    predictor: Predictor,
    batch: Batch,
    truth: Ints,
    spec: GateSpec,
    seed: int = 0,
    segment_name: str | None = None,
) -> Predictor:
    if refusal := spec.refusal(predictor.scorer):
        raise ValueError(refusal)
    if "segment" in batch.roles:
        check_segments(batch.roles["segment"], spec)
    whole, log_rows = batch.cells, len(batch) * ("time" in batch.roles)
    if log_rows:
        order = in_time_order(predictor.scorer, batch, truth)
        batch, truth = batch.take(order), truth[order]
        whole = batch.cells
    if (rows := _independent(predictor, batch, truth, seed)) is not None:
        batch, truth = batch.take(rows), truth[rows]
    if log_rows:
        rows = thinned(predictor.scorer, batch.cells, truth, seed)
        batch, truth = batch.take(rows), truth[rows]
    candidates = predictor.scorer.candidates(batch.cells, truth)
    if candidates.rows is not None:
        batch, truth = batch.take(candidates.rows), truth[candidates.rows]
    unit = "groups" if "groups" in batch.roles else "rows"
    segments = None
    if (column := batch.roles.get("segment")) is not None:
        marks, fewest = (
            predictor.scorer.marks(batch.cells),
            flawless_rows(spec.strictest_rate, spec.delta),
        )
        segments = Segments.among(column, segment_name, marks, truth, fewest)
    tried = (
        (scorer, *CertifiedGate.fit(scorer, spec, share, unit, batch.cells, truth, segments))
        for scorer, share in zip(candidates.scorers, candidates.shares, strict=True)
    )
    scorer, gate, ruling = max(tried, key=_merit)
    if log_rows:
        gate = gate.with_log(scorer, whole)
    elif unit == "rows" and len(batch) == len(whole):
        warn_of_memory(ruling.decision, truth)
    certificate = replace(certificate_of(scorer, gate, ruling, truth, segments), log_rows=log_rows)
    if log_rows and certificate.advice:
        worth = f" These {log_rows:,} rows of a log are worth only {len(batch):,} independent ones."
        certificate = replace(
            certificate, advice=certificate.advice + worth * (len(batch) < log_rows)
        )
    certificate = identified(certificate, gate.drift.edges)
    if certificate.advice:
        warnings.warn(certificate.advice, stacklevel=4)
    return replace(predictor, scorer=scorer, gate=gate, certificate=certificate)


def _merit(tried: tuple[Scorer, CertifiedGate, Ruling]) -> tuple[float, int]:
    _, gate, ruling = tried
    return -gate.spec.strictest_rate, int(ruling.accepted.sum())


def up_to_date(predictor: Predictor) -> Predictor:
    """Return a stored predictor, certified again on the rows that it holds if it is outdated."""
    scorer, old, before = predictor.scorer, predictor.gate, predictor.certificate
    if not (old and before and old.outdated):
        return predictor
    asked = old.spec, old.level_share, old.unit
    gate, ruling = CertifiedGate.fit(scorer, *asked, old.kept_cells(), old.truth, None)
    certificate = replace(certificate_of(scorer, gate, ruling, old.truth, None), id=before.id)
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
