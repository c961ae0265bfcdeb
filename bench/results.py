"""The targets, and the file in which runs leave their figures, row by row."""

import os
import platform
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import orjson
import psutil

from bench.shapes import Json
from bench.tools import ROOT

FILE = Path(os.environ.get("BERTH_BENCH_RESULTS", ROOT / "build/bench.json"))


class Target(NamedTuple):
    what: str
    yardstick: str
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    ceiling: float | None = None  # for the figure itself, in its unit
    aim: float | None = None  # a ratio to try for beyond the target

    @property
    def text(self) -> str:
        if self.at_least:
            return f"at least {self.at_least:g} x"
        ceiling = f", under {self.ceiling:g} {self.unit}" if self.ceiling else ""
        return f"at most {self.at_most:g} x{ceiling}" if self.at_most else "none"

    def is_met(self, row: Json) -> bool | None:
        if row["short"]:
            return None
        if self.at_least:
            return row["ratio"] >= self.at_least
        if self.at_most:
            return row["ratio"] <= self.at_most and not (self.ceiling and row["value"] >= self.ceiling)
        return None


_MODEL, _LIMIT = "the Python reference model", "a Go extender that picks at random"
_ALONE, _NONE = "no extender", "with none"
TARGETS = {
    "cycle-ownerless": Target("A cycle, ownerless pods", _LIMIT, "ms", 1.1, aim=1),
    "cycle-replicas": Target("A cycle, a Deployment's replicas", _LIMIT, "ms", 1.1, aim=1),
    "cycle-anti-affinity": Target("A cycle, with preferred anti-affinity", _LIMIT, "ms", 1.1, aim=1),
    "cycle-claims": Target("A cycle, a StatefulSet's pods with claims", _LIMIT, "ms", 1.1, aim=1),
    "shipped-ownerless": Target("Pods bound, ownerless", _ALONE, "pods/s", at_least=0.85, aim=1),
    "shipped-replicas": Target("Pods bound, a Deployment's replicas", _ALONE, "pods/s", at_least=3, aim=4),
    "shipped-anti-affinity": Target("Pods bound, with anti-affinity", _ALONE, "pods/s", at_least=5, aim=7),
    "fit-100": Target("Compiled fit, 100 nodes", _MODEL, "µs"),
    "fit-500": Target("Compiled fit, 500 nodes", _MODEL, "µs"),
    "fit-5000": Target("Compiled fit, 5,000 nodes", _MODEL, "µs", 0.033),
    "claim-sample": Target("Filter with a claim, 8,000 devices, 420 nodes offered", _NONE, "µs", 1.5),
    "claim-all": Target("The same, all 1,000 offered", _NONE, "µs", 1.5),
    "load": Target("Cpu time to load a pod", "the kubernetes client's models", "µs", 0.2),
    "ready": Target("Time to be ready", "kube-scheduler", "s", 1),
    "memory": Target("Peak memory, with a relist", "kube-scheduler", "MB", 0.25, ceiling=250),
    "memory-churn": Target("The same, after workloads have gone", "kube-scheduler", "MB", 0.25, ceiling=250),
    "event": Target("Cost of one pod event", "with a tenth of the pods", "µs", 1.5),
    "fork": Target("A fork with ten changes, 5,000 nodes", "on 500 nodes", "µs", 1.5),
    "held-wakeups": Target("Wake-ups with pods waiting for a queue", "freed slots", "in all", 2),
    "held-others": Target("Other pods' time to bind with pods queued", _NONE, "ms", 2),
    "held-urgent": Target("The same, at a priority above the queued pods'", _NONE, "ms"),
    "gated-others": Target("Other pods' time to bind with pods gated", _NONE, "ms", 2),
    "gated-refill": Target("Gates lifted when room is freed", "plain patches", "pods/s", at_least=0.8),
}


def load() -> Json:
    return orjson.loads(FILE.read_bytes()) if FILE.exists() else {}


def save(key: str, row: Json) -> None:
    stamp = {"at": datetime.now(UTC).isoformat(timespec="seconds"), "hardware": _hardware()}
    rows = load() | {key: row | stamp}
    FILE.parent.mkdir(parents=True, exist_ok=True)
    draft = FILE.with_suffix(".new")
    draft.write_bytes(orjson.dumps(rows, option=orjson.OPT_INDENT_2))
    draft.replace(FILE)


def table(rows: Json) -> str:
    lines = ["| What | Figure | Yardstick | Ratio | Target | | Notes |", "|---|---|---|---|---|---|---|"]
    for key, target in TARGETS.items():
        if row := rows.get(key):
            cells = (
                target.what,
                f"{figure(row['value'])} {target.unit}",
                f"{target.yardstick}: {figure(row['yardstick'])}",
                f"{figure(row['ratio'])} x",
                target.text + (f" (aim: {target.aim:g} x)" if target.aim else ""),
                {True: "met", False: "**missed**", None: "under-sized" * row["short"]}[target.is_met(row)],
                row["notes"],
            )
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Recorder:
    """Saves each row as it comes, and remembers which are this run's."""

    def __init__(self, nodes: int, pods: int) -> None:
        self.rows: Json = {}
        self._size = {"nodes": nodes, "pods": pods}

    def add(
        self,
        key: str,
        value: float,
        yardstick: float,
        notes: str = "",
        *,
        short: bool = False,
        **details: object,
    ) -> None:
        """`short`: the run fell short of the size or rate that the target is for, so it gets no verdict."""
        row = {"value": value, "yardstick": yardstick, "ratio": value / yardstick, "notes": notes}
        self.rows[key] = row | self._size | {"short": short} | details
        save(key, self.rows[key])


def _hardware() -> str:
    described = Path("/proc/cpuinfo")
    model = described.exists() and re.search(r"model name\s*: (.*)", described.read_text())
    cpu, cores = model[1] if model else platform.machine(), psutil.cpu_count()
    memory = psutil.virtual_memory().total >> 30
    return f"{cpu}, {cores} cores, {memory} GiB, {platform.system()}, Python {platform.python_version()}"
