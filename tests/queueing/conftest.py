from functools import partial

import pytest

from tests.queueing.stage import Stage


@pytest.fixture(params=["filter", "gates"])
def way(request):
    return request.param


@pytest.fixture
def staged(way):
    """Makes a Stage for each of the two ways in which a pod can wait."""
    return partial(Stage, gated=way == "gates")
