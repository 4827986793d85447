"""The values of ModelReference's `method`: how each is fitted, and how it scores a block."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from demur._core.arrays import Floats, Ints, log_normalised, safe_log
from demur._data.outputs import Block, OutputRows
from demur._reference import confidence

ROUNDING = 1e-5  # of a score, between outputs in float32 and in float64
Scores = tuple[Ints, Floats, Floats]  # each row's label, confidence and score


@dataclass(frozen=True)
class OutputBlock:
    """The models that are read, for a block of rows that has them all."""

    outputs: OutputRows
    rows: Block
    models: list[int]
    main: int
    cutoff: float | None

    @cached_property
    def label(self) -> Ints:
        return self.outputs.models[self.main].label(self.rows, self.cutoff)

    @cached_property
    def logs(self) -> list[Floats]:
        return [self.outputs.models[model].log_probabilities(self.rows) for model in self.models]

    @property
    def main_logs(self) -> Floats:
        return self.logs[self.models.index(self.main)]


class Method:
    """By default, the main model's own probability of its label."""

    meaning = "The main model's own confidence"
    needs_fit = False
    reads_references = False
    reads_only_the_label = False  # its probability, and not how the rest is spread

    def fit(self, block: OutputBlock, y: Ints) -> Floats:
        return np.empty(0)

    def log_weights(self, block: OutputBlock, fitted: Floats) -> Floats:
        """Return the distribution that it scores by, as logarithms up to a constant."""
        return block.main_logs

    def score(self, block: OutputBlock, fitted: Floats) -> Scores:
        return block.label, *confidence.odds_of(self.log_weights(block, fitted), block.label)

    def score_at(self, sureness: float, n_classes: int, fitted: Floats) -> float:
        """Return the score of a row with that confidence."""
        return float(logit(sureness))

    def log_probabilities(self, block: OutputBlock, fitted: Floats) -> Floats:
        return log_normalised(self.log_weights(block, fitted))


class Main(Method):
    reads_only_the_label = True


class Dmr(Main):
    meaning = "All models' mean belief in the main model's label"
    reads_references = True

    def log_weights(self, block: OutputBlock, fitted: Floats) -> Floats:
        return confidence.mean_of(block.logs)

    def score(self, block: OutputBlock, fitted: Floats) -> Scores:
        models = [block.outputs.models[model] for model in block.models]
        if any(model.logits for model in models):
            return super().score(block, fitted)
        masses = [model.split_mass(block.rows, block.label) for model in models]
        chosen, rest = np.mean(masses, axis=0).T
        return block.label, chosen, safe_log(chosen) - safe_log(rest)


class Ensemble(Dmr):
    meaning = "The models' vote, which may change the label"
    reads_only_the_label = False

    def score(self, block: OutputBlock, fitted: Floats) -> Scores:
        mean = self.log_weights(block, fitted)
        label = (mean >= mean.max(axis=1, keepdims=True) - ROUNDING).argmax(axis=1)
        if block.cutoff is not None:
            label = (mean[:, 1] >= np.log(block.cutoff) - ROUNDING).astype(int)
        return label, *confidence.odds_of(mean, label)


class Escalate(Dmr):
    """Where a row has references, the first one's label stands, and only they are heard."""

    meaning = "The costly model's answer, where the main model is unsure"
    reads_only_the_label = False

    def _heard(self, block: OutputBlock) -> OutputBlock:
        references = [model for model in block.models if model != block.main]
        if not references:
            return block
        return OutputBlock(block.outputs, block.rows, references, references[0], None)

    def log_weights(self, block: OutputBlock, fitted: Floats) -> Floats:
        return super().log_weights(self._heard(block), fitted)

    def score(self, block: OutputBlock, fitted: Floats) -> Scores:
        return METHODS["dmr"].score(self._heard(block), fitted)


class Entropy(Method):
    meaning = "How spread out the main model's output is"

    def score(self, block: OutputBlock, fitted: Floats) -> Scores:
        return block.label, *confidence.negative_entropy(block.main_logs, block.label)

    def score_at(self, sureness: float, n_classes: int, fitted: Floats) -> float:
        return float(-np.log((1 - sureness) * np.log(n_classes)))


class Margin(Method):
    meaning = "The main model's lead over its second choice"

    def score(self, block: OutputBlock, fitted: Floats) -> Scores:
        return block.label, *confidence.margin(block.main_logs, block.label)

    def score_at(self, sureness: float, n_classes: int, fitted: Floats) -> float:
        return float(-np.log1p(-sureness))


class Temperature(Method):
    meaning = "The main model's confidence, recalibrated"
    needs_fit = True

    def fit(self, block: OutputBlock, y: Ints) -> Floats:
        return confidence.fit_inverse_temperature(block.main_logs, y)

    def log_weights(self, block: OutputBlock, fitted: Floats) -> Floats:
        return np.asarray(fitted[0] * confidence.bounded_logits(block.main_logs))


class PNorm(Method):
    meaning = "The main model's normalised top logit"
    needs_fit = True

    def _score(self, block: OutputBlock, order: float) -> Floats:
        logits = confidence.bounded_logits(block.main_logs)
        return confidence.normalised_logit(logits, block.label, order)

    def fit(self, block: OutputBlock, y: Ints) -> Floats:
        from sklearn.linear_model import LogisticRegression

        correct = block.label == y
        scores = {order: self._score(block, order) for order in confidence.PNORM_ORDERS}
        from demur.metrics import aurc

        order = min(scores, key=lambda order: aurc(scores[order], correct))
        # The score is no probability, so a logistic curve maps it to one. Two made-up rows keep
        # that finite when every prediction is right.
        score = scores[order]
        centre = score.mean()
        spread = score.std() or 1.0
        curve = LogisticRegression().fit(
            np.r_[(score - centre) / spread, 0, 0][:, None], np.r_[correct, False, True]
        )
        slope = max(curve.coef_[0, 0], 1e-6) / spread
        return np.array([order, slope, curve.intercept_[0] - slope * centre])

    def score(self, block: OutputBlock, fitted: Floats) -> Scores:
        order, slope, intercept = fitted
        score = self._score(block, order)
        return block.label, expit(slope * score + intercept), score

    def score_at(self, sureness: float, n_classes: int, fitted: Floats) -> float:
        _, slope, intercept = fitted
        return float((logit(sureness) - intercept) / slope)


class Pool(Method):
    meaning = "A fitted blend of all models"
    needs_fit = reads_references = True

    def fit(self, block: OutputBlock, y: Ints) -> Floats:
        return confidence.fit_pool(block.logs, y)

    def log_weights(self, block: OutputBlock, fitted: Floats) -> Floats:
        weights = fitted[[0, *(1 + model for model in block.models)]]
        return np.asarray(np.einsum("t,tnk->nk", weights, confidence.pool_terms(block.logs)))


METHODS: dict[str, Method] = {
    "dmr": Dmr(),
    "ensemble": Ensemble(),
    "main": Main(),
    "entropy": Entropy(),
    "margin": Margin(),
    "temperature": Temperature(),
    "pnorm": PNorm(),
    "pool": Pool(),
}
AUTO = "auto"  # DMR, on the reference models that `certify` chooses
ESCALATE = "escalate"
_PROCEDURES = {AUTO: METHODS["dmr"], ESCALATE: Escalate()}
METHOD_NAMES = [*METHODS, AUTO, ESCALATE]


def method_named(name: str) -> Method:
    return _PROCEDURES.get(name) or METHODS[name]
