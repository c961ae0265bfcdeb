"""`berth demo`: the real server on a small bundled cluster."""

import shlex
import shutil
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from extender.cli.output import BOLD, print_table, say

_Call = Callable[[str, object], Awaitable[Any]]

# Each example has a title, the pod's name, its millicores, and its host port or 0.
_SCENES = (
    ("A port conflict: a second ingress wants host port 80.", "ingress-2", 100, 80),
    ("A full node: a worker wants 1000m cpu.", "worker", 1000, 0),
    ("A reservation: a job wants 1800m cpu. node-c has 2000m, but fluent-bit is coming.", "job", 1800, 0),
)


def demo() -> None:
    """Call the extender on a bundled cluster, as kube-scheduler would."""
    import uvloop

    uvloop.run(_run())
    say()
    say("To see a larger cluster in your browser, and try a drain or a release on it, run:", BOLD)
    # After `make demo`, the program is not on the PATH.
    print(f"  {'berth' if shutil.which('berth') else shlex.quote(sys.argv[0])} web --demo")


async def _run() -> None:
    import asyncio
    from pathlib import Path

    import aiohttp
    import orjson

    from extender.cli.inputs.source import cluster_from_snapshot
    from extender.config.policy import Policy
    from extender.runtime.server import listen
    from extender.sidecar.sidecar import run_sidecar

    cluster = cluster_from_snapshot(Path(__file__).with_name("demo.yaml"), Policy())
    with listen("127.0.0.1:0") as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = asyncio.create_task(run_sidecar(cluster, None, listener))
        try:
            async with aiohttp.ClientSession(url, raise_for_status=True) as session:

                async def call(path: str, body: object) -> Any:
                    async with session.request("GET" if body is None else "POST", path, json=body) as reply:
                        return await reply.json(loads=orjson.loads)

                say(f"Berth is serving a cluster of {len(cluster.nodes)} nodes at {url}.", BOLD)
                await _show(call)
        finally:
            server.cancel()
            await asyncio.wait([server])


async def _show(call: _Call) -> None:
    nodes = (await call("/v1/nodes", None))["items"]
    print_table(
        ["NODE", "CPU", "REQUESTED", "RESERVED", "HOST PORTS"],
        [
            [
                node["name"],
                *(f"{node[key]['cpu']}m" for key in ("allocatable", "requested", "reserved")),
                ", ".join(f"{held['port']} ({held['pod']})" for held in node["hostPorts"]),
            ]
            for node in nodes
        ],
        right=(1, 2, 3),
    )
    names = [node["name"] for node in nodes]
    for title, name, cpu, port in _SCENES:
        ports = [{"containerPort": port, "hostPort": port}] if port else []
        container = {"name": name, "resources": {"requests": {"cpu": f"{cpu}m"}}, "ports": ports}
        pod = {"metadata": {"name": name}, "spec": {"containers": [container]}}
        verdicts = await call("/filter", {"Pod": pod, "NodeNames": names})
        scored = await call("/prioritize", {"Pod": pod, "NodeNames": verdicts["NodeNames"]})
        scores = {each["Host"]: each["Score"] for each in scored}
        reasons = verdicts["FailedNodes"] | verdicts["FailedAndUnresolvableNodes"]
        say()
        say(title, BOLD)
        for node in names:
            outcome = f"refused: {reasons[node]}" if node in reasons else f"fits, score {scores.get(node, 0)}"
            say(f"{node}  {outcome}", indent=2, hang=8)
