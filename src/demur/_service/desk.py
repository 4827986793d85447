"""What the service does with requests, whatever carries them."""

import json
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from fnmatch import fnmatchcase
from hashlib import blake2b
from typing import Any

import numpy as np

from demur._core.arrays import Floats
from demur._core.categories import as_text, folded
from demur._core.checks import RowError, listed
from demur._core.strict_json import strict_json
from demur._gate.assessment import columns_of
from demur._gate.certificate import promise
from demur._gate.estimator import GatedEstimator, predictor_of
from demur._gate.predictor import Assessed, Predictor
from demur._inputs.schema import Schema
from demur._service.state import State
from demur._store.model_file import from_bytes, to_bytes
from demur._stream.monitor import Followed, Monitor, follow, resumed, watch_of
from demur._stream.verdict import RANDOM_SAMPLE, Verdict
from demur._tables.labels import matched
from demur._tables.source import Source
from demur._workflows.scoring import audit_marks

Row = dict[str, Any]
MAX_ROWS, MAX_ID = 10_000, 1000
_JOURNAL_ROWS = 200
_DRIFT_ROWS = 1000


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Desk:
    def __init__(self, model: GatedEstimator, state: State, audit: float | None) -> None:
        self.model, self.predictor, self.state, self.audit = (
            model,
            predictor_of(model),
            state,
            audit,
        )
        self.source: Source = self.predictor.source or Source()
        self.id_name, self.shape = self.source.id or "id", self.predictor.scorer.schema
        self._restore()

    def _restore(self) -> None:
        state, certificate = self.state, self.predictor.certificate
        self.monitor: Monitor = resumed(self.model, state.kept("watch"))
        self.counts = Counter[str](state.kept("counts") or {})
        self._recent: deque[tuple[Predictor, Floats, Any]] = deque()
        self._journalled = 0
        for (blob,) in state.run("SELECT rows FROM journal ORDER BY number"):
            self._follow(from_bytes(blob, state.path))
        self.verdict = certificate and Verdict.start(
            certificate, self.predictor.scorer.classes, False
        )
        if self.verdict and (findings := state.kept("findings")):
            self.verdict.findings = findings
        self.labelled: int = state.kept("labelled") or 0

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        try:
            with self.state.transaction():
                yield
        except BaseException:
            self._restore()
            raise

    def assess(self, body: Any) -> dict[str, Any]:
        answers, digests, fresh, names = dict[str, Any](), dict[str, bytes](), [], []
        with warnings.catch_warnings(record=True, action="always") as notes:
            for number, row in enumerate(_items(body, "rows")):
                names.append(name := self._id(row, number))
                values = self._values(row, name)
                # Adding zero makes -0.0 and 0.0 one reading.
                digest = blake2b(
                    np.where(values == values, values + 0.0, np.nan).tobytes(), digest_size=16
                ).digest()
                if name not in digests:
                    stored = self.state.run(
                        "SELECT readings, answer FROM decisions WHERE id = ?", name
                    )
                    digests[name] = stored[0][0] if stored else digest
                    if stored:
                        answers[name] = json.loads(stored[0][1])
                    else:
                        fresh.append((name, row[self.id_name], values))
                if digests[name] != digest:
                    raise RefusalError(409, f"The id {name!r} has come before with other readings.")
            if fresh:
                answers |= self._decide(fresh, digests)
        said = list(dict.fromkeys(str(note.message) for note in notes))
        return {"decisions": [answers[name] for name in names]} | ({"notes": said} if said else {})

    def _id(self, row: Row, number: int) -> str:
        given = row.get(self.id_name, row.get("id"))
        row[self.id_name] = given
        name = as_text(given) if isinstance(given, str | int | float) else ""
        if not 0 < len(name) <= MAX_ID or isinstance(given, bool) or not _is_text(name):
            raise RefusalError(
                422,
                f"Entry {number + 1} needs the id column {self.id_name!r}: text of up to {MAX_ID} "
                "characters, or a number.",
            )
        return name

    def _values(self, row: Row, name: str) -> Floats:
        try:
            check_columns(row, self.shape, self.source, "id")
            return self.shape.from_json(row)
        except ValueError as error:
            raise RefusalError(422, f"Row {name!r}: {error}") from error

    def _decide(
        self, fresh: list[tuple[str, Any, Floats]], digests: dict[str, bytes]
    ) -> dict[str, Any]:
        names, ids, rows = zip(*fresh, strict=True)
        values = np.array(rows)
        try:
            result = self._follow(values).result
        except RowError as error:  # the monitor has stayed as it was
            raise RefusalError(
                422, f"Row {names[error.row]!r}, {error.place}: {error.cause}"
            ) from error
        except ValueError as error:
            raise RefusalError(422, str(error)) from error
        with self._all_or_nothing():
            columns = {self.id_name: ids} | columns_of(result)
            if self.audit and result.accepted is not None:
                columns["audit"] = audit_marks(names, result.accepted, self.audit, 0)
            cells = zip(
                *(
                    np.asarray(c).tolist() if isinstance(c, np.ndarray) else c
                    for c in columns.values()
                ),
                strict=True,
            )
            answers = [dict(zip(columns, strict_json(row), strict=True)) for row in cells]
            for name, answer in zip(names, answers, strict=True):
                self.state.run(
                    "INSERT INTO decisions (id, readings, answer) VALUES (?, ?, ?)",
                    *(name, digests[name], json.dumps(answer)),
                )
            if self._journalled < _JOURNAL_ROWS:
                self.state.run("INSERT INTO journal (rows) VALUES (?)", to_bytes(values))
            else:
                self.state.keep("watch", watch_of(self.monitor))
                self.state.keep("counts", dict(self.counts))
                self.state.run("DELETE FROM journal")
                self._journalled = 0
        return dict(zip(names, answers, strict=True))

    def _follow(self, values: Floats) -> Followed:
        followed = follow(self.monitor, self.shape.from_table(values))
        self._journalled += len(values)
        self.counts.update(why or "accepted" for why in np.asarray(followed.result.why_referred))
        for predictor, assessed in followed.stretches:
            self._remember(predictor, assessed)
        return followed

    def _remember(self, predictor: Predictor, assessed: Assessed) -> None:
        if self._recent and self._recent[-1][0] is not predictor:
            self._recent.clear()
        rows = zip(assessed.watched[-_DRIFT_ROWS:], assessed.predicted[-_DRIFT_ROWS:], strict=True)
        self._recent.extend((predictor, watched, predicted) for watched, predicted in rows)
        while len(self._recent) > _DRIFT_ROWS:
            self._recent.popleft()

    def record(self, body: Any) -> dict[str, Any]:
        classes, fresh, repeated = self.predictor.scorer.classes, dict[str, Any](), 0
        for number, entry in enumerate(_items(body, "labels")):
            name, given = (
                self._id(entry, number),
                entry.get("label", entry.get(self.source.label or "")),
            )
            text = as_text(given) if isinstance(given, str | int | float) else ""
            if (code := matched([text], classes).get(text)) is None:
                raise RefusalError(
                    422,
                    f"Id {name!r}: the label {str(given)[:80]!r} is not one of the classes, "
                    f"{listed(classes.tolist())}.",
                )
            stored = self.state.run(
                "SELECT number, answer, truth FROM decisions WHERE id = ?", name
            )
            if not stored:
                raise RefusalError(404, f"The id {name!r} is unknown: no such row was assessed.")
            ((order, answer, truth),) = stored
            before = str(classes[fresh[name][2]]) if name in fresh else truth
            if before not in (None, str(classes[code])):
                raise RefusalError(409, f"The id {name!r} already has the label {before!r}.")
            repeated += before is not None
            if before is None:
                fresh[name] = order, json.loads(answer), code
        # In the order of the decisions, whatever the order in which a person sorted the labels.
        ordered = sorted(fresh.items(), key=lambda item: item[1][0])
        audited = [
            (name, answer["label"], code)
            for name, (_, answer, code) in ordered
            if answer.get("accepted") and answer.get("audit", True)
        ]
        with self._all_or_nothing():
            for order, _, code in fresh.values():
                self.state.run(
                    "UPDATE decisions SET truth = ? WHERE number = ?", str(classes[code]), order
                )
            self.labelled += len(fresh)
            self.state.keep("labelled", self.labelled)
            if self.verdict and audited:
                names, labels, codes = map(np.array, zip(*audited, strict=True))
                self.verdict.update(labels, classes[codes], np.ones(len(names), dtype=bool), names)
                self.state.keep("findings", self.verdict.findings)
        counts = {"recorded": len(fresh), "repeated": repeated, "audited": len(audited)}
        return counts | {"audit": self._audit()}

    def _audit(self) -> dict[str, Any] | None:
        if not self.verdict:
            return None
        basis = "It rests on the rows that were marked for audit." if self.audit else RANDOM_SAMPLE
        return self.verdict.facts | {"lines": self.verdict.lines, "basis": basis}

    def drift(self) -> list[str]:
        if not self._recent or (gate := self._recent[-1][0].gate) is None:
            return []
        _, watched, predicted = zip(*self._recent, strict=True)
        return gate.drift.drifted(gate.drift.count(np.array(watched), np.array(predicted)))

    def status(self) -> dict[str, Any]:
        certificate = self.predictor.certificate
        return {
            "certificate": certificate and asdict(certificate) | {"promise": promise(certificate)},
            "quarantined": self.monitor.quarantined_,
            "drift": self.drift(),
            "audit": self._audit(),
            "events": [str(event) for event in self.monitor.events_],
            "decisions": dict(self.counts),
            "rows": self.counts.total(),
            "labels": self.labelled,
        }


def _items(body: Any, key: str) -> list[Row]:
    items = body.get(key) if isinstance(body, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise RefusalError(422, f'The body must be {{"{key}": [...]}}, a list of objects.')
    if len(items) > MAX_ROWS:
        raise RefusalError(413, f"A request may hold up to {MAX_ROWS:,} {key}.")
    return items


def _is_text(name: str) -> bool:
    return name.encode(errors="replace").decode() == name  # JSON allows half a character


def check_columns(row: Row, schema: Schema, source: Source, id_name: str) -> None:
    """The columns that the model's files had beside their features may come too."""
    spare = [folded(name) for name in (id_name, *source.roles, *source.ignore)]
    for name in row.keys() - schema.properties.keys():
        if not any(folded(name) == known or fnmatchcase(folded(name), known) for known in spare):
            raise ValueError(f"the column {name[:80]!r} is unknown.")
    if lacking := [name for name in schema.required if name not in row]:
        raise ValueError(f"the column {listed(lacking)} is lacking. Send null if it is empty.")
