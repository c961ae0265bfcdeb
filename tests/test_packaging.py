"""An editable install finds every package, so only this test shows that a wheel would lack one."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(each.parent.relative_to(ROOT).parts) for each in ROOT.glob("extender/**/*.py")}
    assert set(listed) == found | {"extender_core"}
