import itertools

import pytest

from tests.controllers.replicas.fleet import Fleet, install
from tests.harness import ControlPlane

_serial = itertools.count()


@pytest.fixture(scope="module")
def planes(binaries, _shared_plane, _second_shared_plane):
    _shared_plane.wipe()
    _second_shared_plane.wipe()
    with ControlPlane(binaries) as third:
        planes = {"a": _shared_plane, "b": _second_shared_plane, "c": third}
        install(planes)
        yield planes


@pytest.fixture
def fleet(planes):
    with Fleet(planes, f"shop-{next(_serial)}") as running:
        yield running
