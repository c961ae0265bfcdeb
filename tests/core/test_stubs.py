import subprocess
import sys
from pathlib import Path

# What Cython adds to every module and class.
GENERATED = r".*\.(__test__|__pyx_capi__|__pyx_vtable__|__reduce_cython__|__setstate_cython__)"
INTERNAL = ("extender_core.ledger.Nomination", "extender_core.reply.Writer")


def test_the_stubs_match_the_compiled_modules(tmp_path):
    allowed = tmp_path / "allowed"
    allowed.write_text("\n".join((GENERATED, *INTERNAL)))
    options = ["--concise", "--mypy-config-file", "pyproject.toml", "--allowlist", allowed]
    command = [sys.executable, "-m", "mypy.stubtest", "extender_core", *options]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
