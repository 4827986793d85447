"""The audit of one certificate on a ledger's rows, in the order in which they were decided."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._core.repeats import text_marks
from demur._gate.guarantees.base import Guarantee
from demur._stream.evidence import SUMMARY, Stretch, stretches, summaries
from demur._stream.ledger import Decider, Ledger
from demur._stream.sampling import (
    REVIEWED_ROWS,
    DecidedRows,
    choice_draws,
    class_codes,
    last_review,
    one_of_each_group,
    spaced,
    spacing_shown_by,
)
from demur._stream.verdict import (
    BY_GROUP,
    MARKED,
    NO_GROUPS,
    RANDOM_SAMPLE,
    Verdict,
    findings_in,
    promises_of,
    scopes_of,
)

BLOCK = 1024  # rows. Each full block's summary is stored
_BASES = (MARKED, RANDOM_SAMPLE, BY_GROUP, NO_GROUPS)  # stored as bits, in this order


@dataclass(frozen=True)
class Auditor:
    ledger: Ledger
    number: int  # of the decider

    @cached_property
    def decider(self) -> Decider:
        return self.ledger.decider(self.number)

    @cached_property
    def promises(self) -> list[Guarantee]:
        certificate = self.decider.certificate
        return promises_of(certificate, self.decider.adaptive) if certificate else []

    @cached_property
    def _scopes(self) -> dict[str, Ints | None]:
        assert self.decider.certificate
        return scopes_of(self.decider.certificate)

    def counted(
        self, drawn: Mask | None, is_grouped: bool, first_row: int, score: Floats, last_counted: int
    ) -> tuple[Mask, int]:
        """Return which of the next rows count, and the last row that was taken from a log.

        Rows with a group do not count yet: see `count_one_of_each_group`.
        """
        counted = np.ones(len(score), dtype=bool)
        if not self.promises:
            return counted, last_counted
        self.note_basis(drawn is not None, is_grouped)
        if is_grouped or self._counts_groups:
            return ~counted, last_counted
        spacing = self._spacing(first_row, score)
        first = int((spacing > 1).argmax())
        is_early = first_row + first - self.decider.first <= REVIEWED_ROWS
        if spacing[first] > 1 and is_early and not last_counted:
            # The stream has just shown that it is a log, so its rows so far were too close.
            counted[:first] = False
            self.after_changes(self.ledger.count_none(self.decider.first))
        # Whether a row is accepted plays no part, or the first rows of each run would count more.
        rows = np.flatnonzero((spacing > 1) & (True if drawn is None else drawn))
        counted[rows] = spaced(first_row + rows, spacing[rows], last_counted)
        return counted, int((first_row + rows[counted[rows]]).max(initial=last_counted))

    def _spacing(self, first_row: int, score: Floats) -> Floats:
        """Return how far each of the next rows must be from the last that counted."""
        assert self.decider.certificate
        reviews = last_review(first_row - self.decider.first + np.arange(len(score)))
        spacing = np.full(len(score), self.decider.certificate.log_spacing, dtype=float)
        for review in np.unique(reviews[reviews > 0]).tolist():
            if review not in self._reviewed:
                end = self.decider.first + review
                start = end - min(review, REVIEWED_ROWS)
                stored = self.ledger.scores(start, min(end, first_row))
                fresh = score[max(start - first_row, 0) : max(end - first_row, 0)]
                found = spacing_shown_by(np.r_[stored, fresh])
            else:
                found = self._reviewed[review]
            if self.decider.first + review <= first_row:  # stored rows, which no failure undoes
                self._reviewed.clear()
                self._reviewed[review] = found
            spacing[reviews == review] = spacing[reviews == review].clip(found)
        return spacing

    @cached_property
    def _reviewed(self) -> dict[int, float]:
        return {}

    def count_one_of_each_group(self, rows: list[tuple[int, str]]) -> None:
        """Count a random one of these rows for each group that has none in the audit yet.

        It is chosen whether or not it is marked, so a group's chance is the same at any size.
        """
        if not (self.promises and self.decider.certificate):
            return
        numbers, groups = map(np.array, zip(*rows, strict=True))
        chosen = one_of_each_group(groups, choice_draws(numbers.tolist()))
        marks = text_marks(groups[chosen].tolist()).tolist()
        is_new = [self.ledger.is_first_of_group(self.number, mark) for mark in marks]
        numbers = numbers[chosen][is_new]
        if (spacing := self.decider.certificate.log_spacing) > 1:
            last = self.ledger.last_counted(self.number)
            numbers = numbers[spaced(numbers, np.full(len(numbers), spacing), last)]
        self.ledger.count(numbers.tolist())
        self.after_changes(numbers)

    @property
    def _counts_groups(self) -> bool:
        return bool(self.decider.certificate and self.decider.certificate.unit == "groups")

    def note_basis(self, marked: bool, grouped: bool) -> None:
        basis = [MARKED if marked else RANDOM_SAMPLE, *[BY_GROUP] * grouped]
        basis = [NO_GROUPS] if self._counts_groups and not grouped else basis
        sql = "UPDATE deciders SET basis = basis | ?1 WHERE number = ?2 AND basis | ?1 != basis"
        self.ledger.run(sql, sum(1 << _BASES.index(words) for words in basis), self.number)

    def _read(self, block: int) -> list[Stretch]:
        first, classes = self.decider.first, self.decider.classes
        rows = self.ledger.run(
            "SELECT number - ?1 + 1, label, accepted, mark, segment, ifnull(truth, '') "
            "FROM rows WHERE number BETWEEN ?1 + ?2 AND ?1 + ?3 AND decider = ?4 AND counted",
            *(first, block * BLOCK, (block + 1) * BLOCK - 1, self.number),
        )
        columns = np.array(rows, dtype=object).reshape(-1, 6).T
        position, label, accepted, mark, segment = columns[:5].astype(int)
        decided = DecidedRows(
            position, label, class_codes(columns[5], classes), accepted > 0, mark, segment
        )
        return stretches(self.promises, self._scopes, classes, decided, block * BLOCK)

    def _n_sealed(self) -> int:
        sql = "SELECT ifnull(max(number) + 1, 0) FROM blocks WHERE decider = ?"
        return int(self.ledger.run(sql, self.number)[0][0])

    def _seal(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            summary = summaries(self._read(block), (block + 1) * BLOCK).tobytes()
            self.ledger.run(
                "INSERT OR REPLACE INTO blocks VALUES (?, ?, ?)", self.number, block, summary
            )

    def after_decisions(self, last_row: int) -> None:
        if self.promises:
            self._seal(range(self._n_sealed(), (last_row + 1 - self.decider.first) // BLOCK))

    def after_changes(self, rows: Ints | list[int]) -> None:
        if self.promises:
            blocks = np.unique((np.asarray(rows) - self.decider.first) // BLOCK)
            self._seal(blocks[(blocks >= 0) & (blocks < self._n_sealed())].tolist())

    def verdict(self) -> Verdict | None:
        if not ((certificate := self.decider.certificate) and self.promises):
            return None
        sql = "SELECT summary FROM blocks WHERE decider = ? ORDER BY number"
        sealed = [summary for (summary,) in self.ledger.run(sql, self.number)]
        tail = self._read(len(sealed))
        content = b"".join([*sealed, summaries(tail, (len(sealed) + 1) * BLOCK).tobytes()])
        blocks = np.frombuffer(content, SUMMARY).reshape(-1, len(tail))

        def read(block: int) -> list[Stretch]:
            return tail if block == len(sealed) else self._read(block)

        ((bits,),) = self.ledger.run("SELECT basis FROM deciders WHERE number = ?", self.number)
        basis = " ".join(words for bit, words in enumerate(_BASES) if bits >> bit & 1)
        findings = findings_in(certificate.level, blocks, read, self._name_of)
        return Verdict(certificate.level, findings, basis or RANDOM_SAMPLE)

    def row_at(self, position: int) -> int:
        return self.decider.first + position - 1

    def _name_of(self, position: int) -> str:
        named = self.ledger.run(
            "SELECT id FROM rows WHERE number = ?", row := self.row_at(position)
        )
        return str(named[0][0] if named and named[0][0] else row)
