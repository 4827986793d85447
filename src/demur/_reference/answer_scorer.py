"""Model reference on models that give an answer with a score. It invents no probability."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, filterfalse
from typing import Any

import numpy as np
from scipy.special import logit

from demur._core.arrays import Floats, Ints, Labels, Mask, safe_log
from demur._core.class_list import ClassList
from demur._core.labels import named_classes
from demur._core.options import OptionError
from demur._core.repeats import text_digests
from demur._core.spelling import answer_key, as_text, is_no_answer, matched_answers, texts_of
from demur._data.answer_layout import BY_CLASS, CODE, DOUBT, SCORE, AnswerLayout, AnswerRows
from demur._data.answers import ANY_SCORE, LOG_PROBABILITY
from demur._gate.scorer import Decision, Referral
from demur._gate.spec import GateSpec
from demur._reference.methods import ESCALATE, method_named
from demur._reference.scorer import OutputReading, ReferenceScorer

_FEW_CLASSES = 50  # are all named, if they have ten rows each on average
_COMMON_ROWS = 20
_COMMON_SHARE = 0.01
_CHANGE_LABELS = ("ensemble", ESCALATE)


@dataclass(frozen=True, kw_only=True)
class AnswerScorer(ReferenceScorer[AnswerRows]):
    """Its `classes` are an open list. A model believes in its own answer, and in no other."""

    scales: list[str]
    allowed: Labels | None  # the classes, if they were given
    answer_type: str  # NumPy's kind of the main model's answers
    class_list: ClassList
    # For each set of classes that `max_miss` bounds, the columns of its probabilities.
    set_columns: list[list[str]] = field(default_factory=list)

    @property
    def has_class_probabilities(self) -> bool:
        return bool(self.set_columns)

    @cached_property
    def layout(self) -> AnswerLayout:
        return AnswerLayout(
            classes=self.classes,
            n_models=self.n_models,
            keys=self.keys,
            main=self.main,
            prediction=self.prediction,
            confidence=self.confidence,
            scales=self.scales,
            allowed=self.allowed,
            class_list=self.class_list,
            probability_columns=list(dict.fromkeys(chain(*self.set_columns))),
        )

    @cached_property
    def _has_any_score(self) -> Mask:
        return np.array([scale == ANY_SCORE for scale in self.scales])

    def with_floor(self, spec: GateSpec) -> GateSpec:
        """A floor is a probability, so scores that are none have no floor."""
        if not self._has_any_score[self.heeded].any():
            return spec
        if spec.min_confidence not in ("auto", 0):
            raise OptionError(
                "min_confidence is a probability, and these scores are none. Leave it out.",
                "min_confidence",
            )
        return replace(spec, min_confidence=0.0)

    def score_at(self, confidence: float) -> float:
        return float(logit(confidence))

    def digests(self, rows: AnswerRows) -> Ints:
        answers = rows.column(CODE) if rows.texts is None else rows.texts
        return text_digests(
            map(repr, zip(answers.tolist(), rows.column(SCORE).tolist(), strict=True))
        )

    def can_decide(self, rows: AnswerRows) -> Mask:
        """Only escalation can help a row whose main answer cannot be accepted."""
        column = CODE if self.method == ESCALATE else SCORE
        return np.asarray(~np.isnan(rows.matrices[self.main][:, column]))

    def _beliefs(self, rows: AnswerRows) -> tuple[Floats, Floats]:
        """Return each model's probability of its answer, and its doubt. Other scores are votes."""
        belief = rows.column(SCORE)
        doubt = rows.column(DOUBT)
        is_usable = ~np.isnan(belief)
        are_logs = np.array(self.scales) == LOG_PROBABILITY
        belief[:, are_logs] = np.exp(belief[:, are_logs])
        belief[:, self._has_any_score] = 1
        doubt[:, self._has_any_score] = 0
        return np.where(is_usable, belief, 0), np.where(is_usable, doubt, 1)

    def scores(self, method_name: str, outputs: AnswerRows, reads: Mask) -> list[Any]:
        codes = outputs.column(CODE)
        belief, doubt = self._beliefs(outputs)
        leader, heard = self._leader_and_heard(method_name, codes, belief, reads)
        rows = np.arange(len(outputs))
        agrees = heard & (codes == codes[rows, leader, None])
        n_heard = np.maximum(heard.sum(axis=1), 1)
        confidence = np.where(agrees, belief, 0).sum(axis=1) / n_heard
        rest = np.where(agrees, doubt, heard).sum(axis=1) / n_heard
        score = safe_log(confidence) - safe_log(rest)

        given = outputs.column(SCORE)[rows, leader]
        by_votes = (heard & self._has_any_score).any(axis=1)
        if by_votes.any():
            # Scores that are no probabilities cannot be averaged: the leader's only breaks ties.
            is_raw = self._has_any_score[leader]
            odds = safe_log(belief[rows, leader]) - safe_log(doubt[rows, leader])
            sureness = np.arcsinh(np.where(is_raw, given, odds))
            lead = 2 * agrees.sum(axis=1) - n_heard + np.arctan(sureness) / np.pi
            score = np.where(by_votes, np.where(n_heard > 1, lead, sureness), score)
            confidence = np.where(by_votes & is_raw, given, confidence)

        is_scored = heard.any(axis=1) & ~np.isnan(given)
        predicted = np.nan_to_num(codes[rows, leader], nan=len(self.classes) - 2).astype(int)
        return [predicted, np.where(is_scored, confidence, 0), np.where(is_scored, score, -np.inf)]

    def _leader_and_heard(
        self, method_name: str, codes: Floats, belief: Floats, reads: Mask
    ) -> tuple[Ints, Mask]:
        """Return the model whose answer stands in each row, and the models that score it."""
        leader = np.full(len(codes), self.main)
        if not method_named(method_name).reads_references:
            return leader, reads & self.with_main()
        if method_name == ESCALATE:
            references = reads & ~self.with_main()
            is_escalated = np.asarray(references.any(axis=1))
            leader[is_escalated] = references[is_escalated].argmax(axis=1)
            return leader, np.where(is_escalated[:, None], references, reads)
        if method_name == "ensemble":
            agree = codes[:, :, None] == codes[:, None, :]
            support = np.einsum("nij,nj->ni", agree, belief * reads) * reads
            is_outvoted = support.max(axis=1) > support[:, self.main] + self.rounding
            leader[is_outvoted] = support[is_outvoted].argmax(axis=1)
        return leader, reads

    def decide(self, reading: OutputReading[AnswerRows]) -> Decision:
        decision = super().decide(reading)
        is_unscored = (decision.score == -np.inf) & (decision.obstacle == Referral.NONE)
        is_raw = self._has_any_score[self.heeded].any()
        leads = self._leads(reading.outputs, decision) if self.set_columns else None
        if leads is not None:
            is_unscored |= np.isnan(leads).any(axis=1) & (decision.obstacle == Referral.NONE)
        return replace(
            decision,
            leads=leads,
            obstacle=np.where(is_unscored, Referral.NO_DATA, decision.obstacle),
            uncertainty=np.full(len(is_unscored), np.nan) if is_raw else decision.uncertainty,
        )

    def _leads(self, rows: AnswerRows, decision: Decision) -> Floats:
        """Return each row's lead over each bounded set, which is NaN if a probability is lacking.

        The probabilities are the main model's, so another model's answer gets no lead.
        """
        main = rows.matrices[self.main]
        columns = self.layout.probability_columns
        places = [list(map(columns.index, names)) for names in self.set_columns]
        of_sets = np.column_stack([main[:, BY_CLASS][:, at].sum(axis=1) for at in places])
        belief, doubt = (column[:, [self.main]] for column in self._beliefs(rows))
        against_sets = safe_log(1 - of_sets.clip(0, 1)) - safe_log(of_sets.clip(0, 1))
        leads = against_sets - (safe_log(belief) - safe_log(doubt))
        is_mains = (main[:, CODE] == decision.predicted) & ~np.isnan(main[:, SCORE])
        return np.where(is_mains[:, None], np.where(np.isnan(of_sets), np.nan, leads), 0)

    def log_probabilities(self, outputs: AnswerRows, reads: Mask) -> Floats:
        return np.empty((len(outputs), 0))

    def summaries(self, rows: AnswerRows, model: int, among: Mask) -> Floats:
        summaries = np.full((len(rows), 3), np.nan)
        counted = np.flatnonzero(among & rows.has(model))
        if len(counted) and rows.texts is not None:
            sureness = self._beliefs(rows)[0][counted, model]
            code, score = rows.matrices[model][counted][:, [CODE, SCORE]].T
            # A few bits tell one answer from the next, and do not give it away.
            digests = text_digests(rows.texts[counted, model]) % 251 + np.nan_to_num(
                np.arctan(score)
            )
            summaries[counted] = np.c_[digests, code, sureness]
        return summaries

    def details(self, reading: OutputReading[AnswerRows], decision: Decision) -> dict[str, Any]:
        rows = reading.outputs
        assert isinstance(rows, AnswerRows)
        details = dict[str, Any].fromkeys(("classes", "log_probabilities", "shortlisted"))
        if rows.texts is None:  # the calibration rows, whose answers are not kept
            return details
        gave_it = (rows.column(CODE) == decision.predicted[:, None]) & (decision.weights > 0)
        leader = np.where(
            gave_it[:, self.main] | ~gave_it.any(axis=1), self.main, gave_it.argmax(axis=1)
        )
        details["label"] = self._typed(rows.texts[np.arange(len(rows)), leader])
        if self.heeded.sum() > 1:
            details["voters"] = self.parts
            details["answers"] = np.where(decision.weights > 0, rows.texts, "")
            details["votes"] = partial(
                np.where, decision.weights > 0, np.nan_to_num(rows.column(CODE)).astype(int), -1
            )
        return details

    def _typed(self, texts: Labels) -> Labels:
        """Return answers in the type that the classes, or else the calibration answers, had."""
        if self.allowed is None and self.answer_type not in "iufb":
            return texts
        cells = texts.tolist()
        if self.allowed is not None:
            typed = dict(zip(texts_of(self.allowed), self.allowed.tolist(), strict=True))
        else:
            typed = dict(_as_numbers(set(cells), self.answer_type))
        labels = [typed.get(text, text) for text in cells]
        return np.array(labels, dtype=None if typed.keys() >= set(cells) else object)


def _as_numbers(texts: Iterable[str], kind: str) -> Iterable[tuple[str, Any]]:
    for text in texts:
        try:
            number = (
                {"True": True, "False": False}[text]
                if kind == "b"
                else float(text)
                if kind == "f"
                else int(text)
            )
        except (KeyError, ValueError):
            continue
        if as_text(number) == text:
            yield text, number


def open_classes(
    said: Labels, truth: Labels | None, allowed: Labels | None, spec: GateSpec, n_models: int
) -> Labels:
    """Return the open list of classes: those that a bound concerns, and those that are common."""
    labels = [] if truth is None else truth.tolist()
    counts = Counter(labels)
    every = list(counts) if allowed is None else allowed.tolist()
    if allowed is not None:
        places = matched_answers(map(as_text, counts), every)
        counts = Counter(every[places[text]] for text in map(as_text, labels) if text in places)

    if spec.by_class:
        named = every if allowed is not None else _distinct_answers(said, every)
    elif len(every) <= min(_FEW_CLASSES, len(labels) / 10):
        named = every
    else:
        least = max(_COMMON_ROWS, _COMMON_SHARE * len(labels))
        named = [label for label in every if counts[label] >= least]
    chosen = dict.fromkeys([*named, *_twins(every), *_bounded(spec.max_miss, every)])
    order = {
        label: at for at, label in enumerate(every if allowed is not None else _sorted(chosen))
    }
    in_order = sorted(chosen, key=order.__getitem__)
    return np.array([*in_order, *[None] * (n_models + 1)], dtype=object)


def class_list_of(
    said: Labels, truth: Labels | None, allowed: Labels | None, classes: Labels
) -> ClassList:
    """Return the classes that were given, or else those that the answers and the labels show."""
    if allowed is not None:
        return ClassList.of_classes(allowed.tolist(), is_closed=True)
    answers = filterfalse(is_no_answer, texts_of(said).tolist())
    labels = [] if truth is None else texts_of(truth).tolist()
    return ClassList.of_log(answers, labels, map(as_text, named_classes(classes)))


def _sorted(labels: Iterable[Any]) -> list[Any]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def _distinct_answers(said: Labels, labels: list[Any]) -> list[Any]:
    """Return each answer once, as a true label spells it if one does."""
    texts = sorted(set(texts_of(said).tolist()) - {""})
    places = matched_answers(texts, labels)
    others = {answer_key(text): text for text in texts if text not in places}
    return [*(labels[place] for place in set(places.values())), *others.values()]


def _twins(labels: list[Any]) -> list[Any]:
    """True labels such as a and A are different classes, which only their names tell apart."""
    alike = defaultdict(list)
    for label in labels:
        alike[answer_key(as_text(label))].append(label)
    return [label for group in alike.values() if len(group) > 1 for label in group]


def _bounded(max_miss: Any, labels: list[Any]) -> list[Any]:
    if not isinstance(max_miss, Mapping):
        return [] if max_miss is None else labels
    names = [
        name for key in max_miss for name in (key if isinstance(key, tuple | frozenset) else [key])
    ]
    return [labels[place] for place in matched_answers(map(as_text, names), labels).values()]


def check_listed_by_rows(scorer: AnswerScorer, spec: GateSpec, has_groups: bool) -> None:
    """Refuse a bound for each class that the rows show, where docs/proofs.md has no proof."""
    if scorer.allowed is not None:
        return
    for_each = spec.by_class or not isinstance(spec.max_miss, Mapping | None)
    if (for_each and has_groups) or (spec.by_class and scorer.method in _CHANGE_LABELS):
        why = "groups" if has_groups else f"the method {scorer.method!r}"
        raise ValueError(
            f"With {why}, a bound for each class takes the list of classes: give classes= "
            "(--classes)."
        )
