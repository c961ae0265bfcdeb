import pytest

from tests.controllers.canary.stage import Stage


@pytest.fixture
def stage(plane):
    with Stage(plane) as running:
        yield running
