"""One class per guarantee: its words, its test, and what later labels can say about it."""

from demur._gate.guarantees.any_one_view import AnyOneView
from demur._gate.guarantees.base import Guarantee
from demur._gate.guarantees.error_bound import ErrorBound
from demur._gate.guarantees.miss_bound import MissBound
from demur._gate.guarantees.review_budget import ReviewBudget

GUARANTEES: list[type[Guarantee]] = [AnyOneView, ErrorBound, ReviewBudget, MissBound]
