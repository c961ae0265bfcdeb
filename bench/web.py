"""The page's first view of a loaded cluster against `berth nodes`, and the size of `berth report`."""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from bench import results
from bench.cluster import Fleet
from bench.snapshot import BERTH, write_snapshot

TARGET_RATIO, TARGET_MEGABYTES = 0.2, 10
_DRAWN = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def time_view(page: Page, url: str, nodes: int) -> float:
    """From the request until Chromium has painted the view."""
    page.goto("about:blank")
    start = time.perf_counter()
    page.goto(url)
    page.wait_for_function("() => document.querySelector('.pool')", polling=10, timeout=600_000)
    page.evaluate(_DRAWN)
    seconds = time.perf_counter() - start
    assert page.locator(".cells a, .tile").count() == nodes
    return seconds


def time_nodes(snapshot: Path) -> float:
    start = time.perf_counter()
    subprocess.run([BERTH, "nodes", "--snapshot", snapshot], capture_output=True, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()
    fleet = Fleet(options.nodes, 30 * options.nodes)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_snapshot(fleet, snapshot := Path(folder, "cluster.json"), compact=True)
        chromium = shutil.which(os.environ.get("BERTH_CHROMIUM") or "chromium")
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(600_000)
        command = [BERTH, "web", "--snapshot", snapshot, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            try:
                url = server.stdout.readline().split()[1]
                # Each round has a URL of its own, so that no answer is used again.
                runs = [
                    (time_view(page, f"{url}?round={number}", options.nodes), time_nodes(snapshot))
                    for number in range(options.rounds)
                ]
                if options.screenshot:
                    page.screenshot(path=options.screenshot)
            finally:
                server.terminate()
        report = subprocess.run(
            [BERTH, "report", "--snapshot", snapshot], capture_output=True, check=True
        ).stdout
    view, nodes = map(statistics.median, zip(*runs, strict=True))
    ratio, megabytes = view / nodes, len(report) / 1e6
    size = {"nodes": len(fleet.nodes), "pods": len(fleet.pods)}
    results.save("web", size | {"runs": runs, "ratio": ratio, "reportMegabytes": megabytes})
    print("{nodes:,} nodes, {pods:,} pods".format(**size))
    print(f"Each view, in seconds: {', '.join(f'{each:.2f}' for each, _ in runs)}")
    verdict = _word(ratio < TARGET_RATIO)
    print(f"First view: {view:.2f} s, {ratio:.2f} of the {nodes:.1f} s of berth nodes, {verdict}")
    print(f"Report: {megabytes:.1f} MB, {_word(megabytes < TARGET_MEGABYTES)}")


def _word(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


if __name__ == "__main__":
    main()
