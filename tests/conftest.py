"""Fixtures for every test. tests/harness/__init__.py explains them."""

import gc
import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cli.commands import Commands
from tests.harness import Berth, ControlPlane, Proxy, processes
from tests.harness.berth import BERTH
from tests.harness.forked import ForkedBerth
from tests.harness.recorder import recording

# The tests start `berth` hundreds of times, and without cached bytecode each start compiles it anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Small control planes spend much of their cpu on collecting garbage, and on threads that look for work.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
if "BERTH_EXECUTABLE" not in os.environ:
    processes.launchers[str(BERTH)] = ForkedBerth

# These start first, so that no process is left with a long file when the others have finished.
LONGEST_FILES = (
    "tests/web/test_in_chromium.py",
    "tests/deploy/test_install.py",
    "tests/disruption/test_room_live.py",
    "tests/disruption/test_room_owners.py",
    "tests/e2e/test_daemon_sets.py",
    "tests/queueing/test_on_the_scheduler.py",
    "tests/queueing/test_jobs.py",
    "tests/e2e/test_victims.py",
    "tests/analysis/explain/test_against_scheduler.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "binaries" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.control_plane)
    slow_files = {item.path for item in items if item.get_closest_marker("control_plane")}
    items.sort(key=lambda item: (not item.nodeid.startswith(LONGEST_FILES), item.path not in slow_files))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed:
        for process in processes.started:
            report.sections.append((f"log of {process.name} (pid {process.pid})", process.tail()))
    if call.when == "teardown":
        processes.started[:] = [process for process in processes.started if process.running]
    return report


@pytest.fixture(scope="session")
def binaries():
    folder = os.environ.get("BERTH_CONTROL_PLANE")
    if not folder:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs a control plane: export BERTH_CONTROL_PLANE=$(scripts/control-plane)")
    for name in ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager"):
        if not Path(folder, name).is_file():
            pytest.fail(f"BERTH_CONTROL_PLANE: {folder} has no {name}", pytrace=False)
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def _shared_plane(binaries):
    with ControlPlane(binaries) as shared:
        yield shared


@pytest.fixture(scope="session")
def _second_shared_plane(binaries):
    with ControlPlane(binaries) as shared:
        yield shared


@pytest.fixture
def plane(_shared_plane):
    _shared_plane.wipe()
    yield _shared_plane
    _shared_plane.stop_components()


@pytest.fixture
def second_plane(_second_shared_plane):
    _second_shared_plane.wipe()
    yield _second_shared_plane
    _second_shared_plane.stop_components()


@pytest.fixture
def new_plane(binaries):
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(ControlPlane(binaries, *flags))


@pytest.fixture
def api(plane):
    return plane.api


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as running:
        yield running


@pytest.fixture
def recorder():
    with recording() as server:
        yield server


@pytest.fixture
def start_berth():
    with ExitStack() as stack:

        def start(*, wait=True, **options):
            berth = stack.enter_context(Berth(wait=False, **options))
            if wait:
                berth.wait_until_ready()
            return berth

        yield start


@pytest.fixture
def berth(tmp_path, capsys, monkeypatch):
    # A command that is given no source must not find the developer's own cluster.
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    # Whether a command shows its progress depends on how busy the machine is.
    monkeypatch.setattr("extender.cli.progress.QUIET_SECONDS", 3600)
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield Commands(tmp_path, capsys, monkeypatch)
    root.handlers[:] = handlers
    root.setLevel(level)
    logging.getLogger("extender").setLevel(logging.NOTSET)
    logging.captureWarnings(False)
    gc.unfreeze()
