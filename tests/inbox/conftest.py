from contextlib import closing

import pytest


@pytest.fixture
def inbox(demur, browser):
    from tests.inbox.pages import Pages  # the tests without a browser run without playwright

    with closing(Pages(demur, browser)) as pages:
        yield pages
    assert not pages.complaints
