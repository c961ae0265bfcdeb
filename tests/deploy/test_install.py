"""Installs Berth outside the checkout: by the Dockerfile's own commands, and from a manylinux wheel.

No image is built. The commands run here, with /opt moved into a scratch folder.
"""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.deploy.tools import REPOSITORY, run

pytestmark = pytest.mark.timeout(900)
CLEAN = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}


def stages():
    """The Dockerfile's stages, each a list of instructions with their arguments."""
    parts = re.split(r"^FROM .*", (REPOSITORY / "Dockerfile").read_text(), flags=re.MULTILINE)[1:]
    return [re.findall(r"^([A-Z]+) (.*)", part, re.MULTILINE) for part in parts]


def install_as_the_image_does(opt, env):
    """Follows the first stage, and returns the one folder that the second copies."""
    admitted = re.findall(r"^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE)
    building, running = stages()
    for instruction, text in building:
        if instruction == "WORKDIR":
            folder = opt / text.removeprefix("/opt/")
            folder.mkdir()
        elif instruction == "COPY":
            *sources, target = shlex.split(text)
            for source in sources:
                assert source in admitted
                if (REPOSITORY / source).is_dir():
                    ignored = shutil.ignore_patterns("*.so", "__pycache__")
                    shutil.copytree(REPOSITORY / source, folder / target, ignore=ignored)
                else:
                    shutil.copy(REPOSITORY / source, folder / target)
        else:
            assert instruction == "RUN"
            run("sh", "-c", text.replace("/opt/", f"{opt}/"), cwd=folder, env=env)
    shutil.rmtree(folder)
    assert list(opt.glob("dist/*.tar.gz")), "the wheel is to be built from the sdist"
    _, source, target = dict(running)["COPY"].split()
    assert source == target, "a virtual environment can't be moved"
    return opt / source.removeprefix("/opt/")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    opt = tmp_path_factory.mktemp("opt")
    # The last -O wins, and setup.py's comes after CFLAGS.
    compiler = opt / "cc"
    compiler.write_text(
        f'#!/bin/sh\nexec {os.environ.get("CC") or sysconfig.get_config_var("CC")} "$@" -O0\n'
    )
    compiler.chmod(0o755)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = CLEAN | {"CC": str(compiler), "PATH": path, "PIP_COMPILE": "0"}
    return install_as_the_image_does(opt, env)


@pytest.fixture
def manylinux(image, tmp_path):
    """The image's wheel, repaired as `make wheel` does it, and installed by uv with no compiler at hand."""
    tools = Path(sys.executable).parent
    (built,) = image.parent.glob("dist/*.whl")
    path = f"{tools}{os.pathsep}{os.environ['PATH']}"
    run("auditwheel", "repair", "--wheel-dir", tmp_path, built, env={"PATH": path})
    (wheel,) = tmp_path.glob("*manylinux*.whl")
    env = {"PATH": "", "UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    run(tools / "uv", "tool", "install", "--no-build", "--python", sys.executable, wheel, env=CLEAN | env)
    assert {each.name for each in (tmp_path / "bin").iterdir()} == {"berth", "kubectl-berth"}
    return tmp_path / "tools" / "kube-berth"


@pytest.mark.parametrize("way", ["image", "manylinux"])
def test_installed_berth_works(way, request, tmp_path):
    environment = request.getfixturevalue(way)
    # Nothing else is on the PATH, as there is no compiler in the image.
    options = {"env": CLEAN | {"PATH": str(environment / "bin")}, "cwd": tmp_path}

    assert "reserved for DaemonSet" in run("berth", "demo", **options)
    assert "Cluster report" in run("berth", "report", "--demo", **options)
    assert run("kubectl-berth", "--version", **options).startswith("berth ")
    # Commands import lazily, so only this finds a package or a dependency that was left out.
    sources = (REPOSITORY / "extender").rglob("[!_]*.py")
    modules = [".".join(file.relative_to(REPOSITORY).with_suffix("").parts) for file in sources]
    script = f"import {', '.join(modules)}, extender_core.fit; print(extender_core.fit.__file__)"
    assert run("python", "-c", script, **options).startswith(str(environment))
    (installed,) = environment.glob("lib/*/site-packages")
    tracked = run("git", "ls-files", "extender", cwd=REPOSITORY).splitlines()
    assert [file for file in tracked if not (installed / file).exists()] == []


def test_the_release_workflow_passes_actionlint(binaries):
    assert run(binaries / "actionlint", REPOSITORY / ".github/workflows/release.yaml") == ""


def test_image_runs_berth_as_a_user_and_builds_nothing():
    running = dict(stages()[1])
    assert "RUN" not in running
    assert int(running["USER"].partition(":")[0]) > 0
    assert running["ENTRYPOINT"] == '["berth"]'
    assert running["ENV"].startswith(f"PATH={running['COPY'].split()[-1]}/bin:")
