"""Prints the saved figures as Markdown, and draws each ratio against its target: python -m bench.report."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bench import results
from bench.shapes import Json
from bench.tools import ROOT

_MET, _MISSED, _INK, _GRID = "#1f6fb2", "#c8451b", "#24292f", "#e3e6ea"


def draw(rows: Json, path: Path) -> None:
    shown = [
        (target, rows[key])
        for key, target in results.TARGETS.items()
        if key in rows and target.is_met(rows[key]) is not None
    ]
    if not shown:
        sys.exit("bench: no saved row has a verdict, so there is nothing to draw")
    # A log scale has no zero.
    ratios = [max(row["ratio"], 0.01) for _, row in shown]
    figure = Figure(figsize=(10, 1.4 + 0.42 * len(shown)), layout="constrained")
    axes = figure.subplots()
    limits = min(0.02, *ratios) / 1.5, max(10, *ratios) * 1.5
    for place, ((target, row), ratio) in enumerate(zip(shown, ratios, strict=True)):
        bound, met = target.at_most or target.at_least, target.is_met(row)
        allowed = (limits[0], bound) if target.at_most else (bound, limits[1])
        axes.plot(allowed, (place, place), color="#dcebf7", linewidth=11, solid_capstyle="butt")
        axes.plot(bound, place, "|", color=_INK, markersize=13)
        axes.plot(ratio, place, "o" if met else "X", color=_MET if met else _MISSED, markersize=8)
        text = f"{results.figure(row['ratio'])} x  ({target.text}{'' if met else ': missed'})"
        beside = axes.get_yaxis_transform()
        axes.text(1.02, place, text, transform=beside, va="center", color=_INK if met else _MISSED)
    axes.set(xscale="log", xlim=limits, ylim=(len(shown) - 0.5, -0.5), xlabel="Ratio to the yardstick")
    axes.set_yticks(range(len(shown)), [f"{target.what}\n/ {target.yardstick}" for target, _ in shown])
    axes.xaxis.set_major_formatter("{x:g} x")
    axes.grid(axis="x", color=_GRID)
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    marks = (("o", _MET, "met"), ("X", _MISSED, "missed"), ("|", _INK, "target"))
    handles = [Line2D([], [], marker=mark, color=ink, linestyle="", label=name) for mark, ink, name in marks]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/performance.svg", help="an .svg or .png")
    options = parser.parse_args()
    rows = {key: row for key, row in results.load().items() if key in results.TARGETS}
    if not rows:
        sys.exit(f"bench: {results.FILE} has no figures: run make bench-shipped")
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "berth"}):
        draw(rows, options.chart)
    print(results.table(rows))
    # Rows from different runs are merged, so say where they differ.
    setting = defaultdict(list)
    for key, row in rows.items():
        setting[f"{row['nodes']:,} nodes and {row['pods']:,} pods; {row['hardware']}"].append(key)
    for text, keys in setting.items():
        print(f"\n{text}" + (f": {', '.join(keys)}" if len(setting) > 1 else ""))


if __name__ == "__main__":
    main()
