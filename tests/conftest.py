import os
import shutil

import numpy as np
import pytest

from demur import MultiViewClassifier
from demur._demo.digits import load_digits
from tests.command import Command, readings
from tests.samples import Sensors, take


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def sensors():
    return Sensors()


@pytest.fixture(scope="session")
def certified():
    """A certified three-view model, with new rows and their labels. Do not change them."""
    source = Sensors()
    model = MultiViewClassifier(random_state=0).fit(*source.draw(600))
    return model.certify(*source.draw(800), max_error=0.05), *source.draw(500)


@pytest.fixture(scope="session")
def digits():
    """A model fitted on 800 real rows, and the other 1,200 rows with their labels."""
    views, y = load_digits()
    train, rest = np.split(np.random.default_rng(0).permutation(len(y)), [800])
    model = MultiViewClassifier(random_state=0).fit(take(views, train), y[train])
    return model, take(views, rest), y[rest]


@pytest.fixture
def demur(tmp_path):
    return Command(tmp_path)


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    """The file of a certified model that `demur fit` wrote, and new rows of text for it."""
    command, source = Command(tmp_path_factory.mktemp("plant")), Sensors(widths=(3, 4, 2))
    command.write("train.csv", readings(*source.draw(700)))
    command.ok("fit train.csv --label state --id id --max-error 0.1 -o model.demur")
    return command.folder / "model.demur", readings(*source.draw(200))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # the plain install has none

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("DEMUR_REQUIRE_BROWSER"):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking", "--disable-quic"]
        )
