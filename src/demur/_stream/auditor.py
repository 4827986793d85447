"""The audit of one certificate on a ledger's rows, in the order in which they were decided."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._core.arrays import Ints, Labels, Mask
from demur._core.repeats import text_marks
from demur._gate.guarantees.base import Guarantee
from demur._stream.evidence import SUMMARY, Stretch, stretches, summaries
from demur._stream.ledger import Decider, Ledger
from demur._stream.sampling import DecidedRows, class_codes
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

    def counted(self, drawn: Mask | None, groups: Labels | None, n_rows: int) -> Mask:
        """Return which of the next rows count: of a group, only the first that is drawn."""
        if not self.promises:
            return np.ones(n_rows, dtype=bool)
        self.note_basis(drawn is not None, groups is not None)
        if groups is None:
            return np.full(n_rows, not self._counts_groups)
        counted = np.asarray((groups != "") & (True if drawn is None else drawn))
        marks = text_marks(groups[counted]).tolist()
        counted[counted] = [self.ledger.is_first_of_group(self.number, mark) for mark in marks]
        return counted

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
