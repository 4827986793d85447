"""What `certify` leaves, and a model file stores: thresholds, and the rows to certify more on."""

from dataclasses import dataclass

from demur._core.arrays import Floats, Ints
from demur._data.rows import Rows
from demur._gate.drift import DriftCheck
from demur._gate.key_columns import KeyColumns
from demur._gate.rules import Rule
from demur._gate.scorer import Reading
from demur._gate.segments import Segments
from demur._gate.spec import GateSpec


@dataclass(frozen=True)
class CertifiedGate:
    spec: GateSpec
    level_share: float  # less than 1 where the scorer was one of several candidates
    unit: str
    truth: Ints
    cells: Rows | None  # of the calibration rows, to certify further patterns on
    gap_limits: Floats
    rules: list[Rule]  # of the patterns that calibration rows have
    drift: DriftCheck
    reading: Reading | None = None  # of the same rows. Models of format 1 hold nothing else
    has_shortlist: bool = True
    outdated: bool = False  # tested by an earlier version, in a way that could fail
    segments: Segments | None = None
    key_columns: KeyColumns | None = None  # None until some row has a gap

    def kept_cells(self) -> Rows:
        if self.cells is None:
            raise ValueError(
                "This model's certificate holds no calibration rows, and it takes them to decide "
                "without a column or a reference model: certify again."
            )
        return self.cells
