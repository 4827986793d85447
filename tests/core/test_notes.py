"""Notes are warnings of one class, unless the thread that makes them gathers them."""

import ast
import threading
import warnings

import pytest

from demur import DemurWarning
from demur._core.notes import gathered_notes, warn
from tests.test_layers import source_of


def test_a_thread_gathers_its_own_notes_and_no_others():
    other = threading.Thread(target=warn, args=["from another thread"])
    with pytest.warns(DemurWarning, match="another thread"), gathered_notes() as notes:  # noqa: PT031
        warn("mine")
        other.start()
        other.join()
        warn("mine")
    assert notes == ["mine"]
    with warnings.catch_warnings(action="error"), pytest.raises(DemurWarning):
        warn("once more")


def test_no_warning_goes_round_the_notes():
    warners = {
        module
        for module, code in source_of().items()
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Attribute) and ast.unparse(node) == "warnings.warn"
    }
    assert warners == {"demur._core.notes"}
