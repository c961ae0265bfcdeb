"""The programs that the benchmarks need, found or installed under .tools."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness import Process, free_port
from tests.harness.web import Endpoint

ROOT = Path(__file__).parents[1]


def control_plane_folder() -> Path:
    if folder := os.environ.get("BERTH_CONTROL_PLANE"):
        return Path(folder).absolute()
    found = subprocess.run([ROOT / "scripts/control-plane"], stdout=subprocess.PIPE, text=True)
    if found.returncode:
        sys.exit(found.returncode)
    return Path(found.stdout.strip())


class Peer(Process):
    """The Go extender that returns a node at random."""

    def __init__(self) -> None:
        program = ROOT / "build/random-extender"
        build = [_go(), "build", "-o", program, "main.go"]
        subprocess.run(build, cwd=ROOT / "bench/peer", env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__("random-extender", [program, f"127.0.0.1:{self.port}"])
        self.wait_for(lambda: Endpoint(self.port).request("GET", "/"), "to listen")


def _go() -> Path:
    if on_path := shutil.which("go"):
        return Path(on_path)
    prefix = ROOT / ".tools/go"
    if not (prefix / "bin/go").exists():
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if installer is None:
            sys.exit("bench: the cycle's yardstick needs go, or micromamba, mamba or conda to install it")
        options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
        subprocess.run([installer, "create", *options, "go-nocgo"], check=True)
    return prefix / "bin/go"
