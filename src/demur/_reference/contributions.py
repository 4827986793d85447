"""What each reference model adds, measured on the calibration rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from demur._core.arrays import Mask
from demur._core.notes import warn
from demur._gate.certifying import fitted_judge
from demur._gate.judge import CertifiedGate, judge_of
from demur._gate.predictor import Predictor
from demur._reference.methods import AUTO, ESCALATE
from demur._reference.scorer import ReferenceScorer

_CLEARLY_WORSE = 0.1  # in the share of rows accepted


def share_accepted(gate: CertifiedGate, scorer: ReferenceScorer[Any]) -> float:
    """Return the share of calibration rows that another scorer would be certified to accept."""
    judge = judge_of(
        scorer,
        gate.spec,
        level_share=1.0,
        unit=gate.unit,
        cells=gate.kept_cells(),
        truth=gate.truth,
        segments=gate.segments,
    )
    return float(fitted_judge(judge)[1].accepted.mean())


def with_contributions_noted(predictor: Predictor) -> Predictor:
    """Say what "auto" kept and what each reference adds. Warn if they harm plain DMR."""
    scorer = predictor.scorer
    certificate = predictor.certificate
    assert isinstance(scorer, ReferenceScorer)
    assert certificate is not None
    references = np.flatnonzero(~scorer.with_main()).tolist()

    def share(consulted: Mask) -> float:
        assert predictor.gate is not None
        return share_accepted(predictor.gate, replace(scorer, consulted=consulted))

    if scorer.method == "dmr" and references:
        alone = share(scorer.with_main())
        together = share(scorer.heeded)
        if alone > together + _CLEARLY_WORSE:
            warn(
                f"The reference models make this gate worse: it accepts {together:.0%} of the "
                f"calibration rows with them, and {alone:.0%} with the main model alone. "
                'method="auto" (--method auto) keeps only what helps.',
                stacklevel=3,
            )
    notes = certificate.note.splitlines()
    if scorer.method == AUTO and references:
        alone = share(scorer.with_main())
        names = scorer.parts
        kept = ", ".join(names[model] for model in references if scorer.heeded[model])
        adds = (f"{names[m]} {100 * (share(scorer.with_main(m)) - alone):+.1f}" for m in references)
        notes.append(f"Kept: the main model {f'with {kept}' if kept else 'alone'}.")
        if not certificate.max_referred:
            notes[-1] += (
                f" Alone, it accepts {alone:.1%} of calibration rows. Points that each reference "
                f"adds: {', '.join(adds)}."
            )
    if scorer.method == ESCALATE:
        notes.append(
            f"About the least sure {scorer.consult:.0%} of rows take the answer of "
            f"{scorer.parts[references[0]]}. The bound is for the whole procedure, however many "
            "of those rows get no answer."
        )
    elif scorer.consult is not None:
        notes.append(
            f"References are consulted for about the least sure {scorer.consult:.0%} of rows. The "
            "bound is for the whole procedure, however many of those rows get no answer."
        )
    return replace(predictor, certificate=replace(certificate, note="\n".join(notes)))
