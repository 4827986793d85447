"""The audit of one certificate on a ledger's rows, in the order in which they were decided."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur._core.arrays import Floats, Ints, Mask
from demur._core.repeats import text_digests
from demur._gate.guarantees.base import Guarantee
from demur._stream.entries import ModelVersion
from demur._stream.evidence import SUMMARY, Stretch, stretches, summaries
from demur._stream.ledger import Ledger
from demur._stream.sampling import (
    MEASURED_ROWS,
    DecidedRows,
    choice_draws,
    last_measurement,
    next_measurement,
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
    """Chooses the rows of one model that count as evidence, and tests its promises on them.

    Rows are read in blocks of BLOCK. A full block is *sealed*: its summary is stored, so a verdict
    reads only the summaries and the last rows, and a late label costs one block.
    """

    ledger: Ledger
    number: int  # of the model's version

    @cached_property
    def version(self) -> ModelVersion:
        return self.ledger.version(self.number)

    @cached_property
    def promises(self) -> list[Guarantee]:
        certificate = self.version.certificate
        return promises_of(certificate, self.version.adaptive) if certificate else []

    @cached_property
    def _scopes(self) -> dict[str, Ints | None]:
        assert self.version.certificate
        return scopes_of(self.version.certificate)

    def choose_counted(
        self, drawn: Mask | None, is_grouped: bool, first_row: int, score: Floats, last_counted: int
    ) -> tuple[Mask, int]:
        """Return which of the next rows count, and the last row that was taken from a log.

        Rows with a group do not count yet: see `count_one_of_each_group`.
        """
        counted = np.ones(len(score), dtype=bool)
        if not self.promises:
            return counted, last_counted
        self.store_basis(drawn is not None, is_grouped)
        if is_grouped or self._counts_groups:
            return ~counted, last_counted
        spacing = self._spacing(first_row, score)
        first = int((spacing > 1).argmax())
        is_early = first_row + first - self.version.first <= MEASURED_ROWS
        if spacing[first] > 1 and is_early and not last_counted:
            # The stream has just shown that it is a log, so its rows so far were too close.
            counted[:first] = False
            self.reseal_blocks_of(self.ledger.take_out_of_audit(self.version.first))
        # Whether a row is accepted plays no part, or the first rows of each run would count more.
        rows = np.flatnonzero((spacing > 1) & (True if drawn is None else drawn))
        counted[rows] = spaced(first_row + rows, spacing[rows], last_counted)
        return counted, int((first_row + rows[counted[rows]]).max(initial=last_counted))

    def _spacing(self, first_row: int, score: Floats) -> Floats:
        """Return how far each of the next rows must be from the last that counted."""
        assert self.version.certificate
        rows_before = first_row - self.version.first
        spacing = np.full(len(score), self.version.certificate.log_spacing, dtype=float)
        measured_at = last_measurement(rows_before)
        while measured_at < rows_before + len(score):
            following = next_measurement(measured_at)
            rows = slice(max(measured_at - rows_before, 0), following - rows_before)
            np.maximum(
                spacing[rows], self._spacing_at(measured_at, first_row, score), out=spacing[rows]
            )
            measured_at = following
        return spacing

    def _spacing_at(self, measured_at: int, first_row: int, score: Floats) -> float:
        if measured_at in self._measured_spacings:
            return self._measured_spacings[measured_at]
        end = self.version.first + measured_at
        start = end - min(measured_at, MEASURED_ROWS)
        stored = self.ledger.scores(start, min(end, first_row))
        fresh = score[max(start - first_row, 0) : max(end - first_row, 0)]
        spacing = spacing_shown_by(np.r_[stored, fresh])
        if end <= first_row:  # these rows are stored, so no failure can undo them
            self._measured_spacings.clear()
            self._measured_spacings[measured_at] = spacing
        return spacing

    @cached_property
    def _measured_spacings(self) -> dict[int, float]:
        return {}

    def count_one_of_each_group(self, rows: list[tuple[int, str]]) -> None:
        """Count a random one of these rows for each group that has none in the audit yet.

        It is chosen whether or not it is marked, so a group's chance is the same at any size.
        """
        if not (self.promises and self.version.certificate):
            return
        numbers, groups = map(np.array, zip(*rows, strict=True))
        chosen = one_of_each_group(groups, choice_draws(numbers.tolist()))
        digests = text_digests(groups[chosen].tolist()).tolist()
        is_new = [self.ledger.add_group(self.number, digest) for digest in digests]
        numbers = numbers[chosen][is_new]
        spacing = self.version.certificate.log_spacing
        if spacing > 1:
            last = self.ledger.last_counted(self.number)
            numbers = numbers[spaced(numbers, np.full(len(numbers), spacing), last)]
        self.ledger.put_in_audit(numbers.tolist())
        self.reseal_blocks_of(numbers)

    @property
    def _counts_groups(self) -> bool:
        return bool(self.version.certificate and self.version.certificate.unit == "groups")

    def store_basis(self, marked: bool, grouped: bool) -> None:
        """Note on what kind of sample the audit rests, for its verdict to say."""
        basis = [MARKED if marked else RANDOM_SAMPLE]
        if grouped:
            basis.append(BY_GROUP)
        elif self._counts_groups:
            basis = [NO_GROUPS]
        self.ledger.add_basis(self.number, sum(1 << _BASES.index(words) for words in basis))

    def _read(self, block: int) -> list[Stretch]:
        classes = self.version.classes
        first = self.row_at(block * BLOCK + 1)
        rows = self.ledger.counted_rows(self.number, first, first + BLOCK - 1)
        number, label, accepted, mark, segment, truth = np.array(rows, dtype=int).reshape(-1, 6).T
        decided = DecidedRows(
            position=number - self.version.first + 1,
            label=label,
            truth=truth,
            accepted=accepted > 0,
            mark=mark,
            segment=segment,
        )
        return stretches(self.promises, self._scopes, classes, decided, block * BLOCK)

    def _seal(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            summary = summaries(self._read(block), (block + 1) * BLOCK)
            self.ledger.keep_summary(self.number, block, summary.tobytes())

    def seal_full_blocks(self, last_row: int) -> None:
        if self.promises:
            n_full = (last_row + 1 - self.version.first) // BLOCK
            self._seal(range(self.ledger.count_summaries(self.number), n_full))

    def reseal_blocks_of(self, rows: Ints | list[int]) -> None:
        """Store anew the summaries of the sealed blocks in which these rows have changed."""
        if self.promises:
            blocks = np.unique((np.asarray(rows) - self.version.first) // BLOCK)
            is_sealed = (blocks >= 0) & (blocks < self.ledger.count_summaries(self.number))
            self._seal(blocks[is_sealed].tolist())

    def verdict(self) -> Verdict | None:
        certificate = self.version.certificate
        if not (certificate and self.promises):
            return None
        sealed = self.ledger.summaries(self.number)
        tail = self._read(len(sealed))
        content = b"".join([*sealed, summaries(tail, (len(sealed) + 1) * BLOCK).tobytes()])
        blocks = np.frombuffer(content, SUMMARY).reshape(-1, len(tail))

        def read(block: int) -> list[Stretch]:
            return tail if block == len(sealed) else self._read(block)

        bits = self.ledger.basis(self.number)
        basis = " ".join(words for bit, words in enumerate(_BASES) if bits >> bit & 1)
        findings = findings_in(certificate.level, blocks, read, self._name_of)
        return Verdict(certificate.level, findings, basis or RANDOM_SAMPLE)

    def is_refuted(self) -> bool:
        verdict = self.verdict()
        return bool(verdict and verdict.broken)

    def rows_in_verdict(self) -> list[int]:
        """Return the rows that the verdict names, from which errors ran high."""
        verdict = self.verdict()
        troubles = [finding.trouble for finding in verdict.findings] if verdict else []
        return [self.row_at(trouble.position) for trouble in troubles if trouble]

    def row_at(self, position: int) -> int:
        return self.version.first + position - 1

    def _name_of(self, position: int) -> str:
        return self.ledger.id_of(self.row_at(position)) or str(self.row_at(position))
