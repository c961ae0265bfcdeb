"""Benchmarks. Each figure is a ratio to a yardstick from the same run."""

import os

# An installed Berth has cached bytecode. Compiling it at each start would flatter a ratio of two commands.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
