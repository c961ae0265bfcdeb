"""Connections, limits, start-up and shutdown."""

import asyncio
import select
import signal
import socket
import time
from contextlib import ExitStack, asynccontextmanager, suppress

import orjson
import pytest
from starlette.responses import Response, StreamingResponse

from extender.config.policy import Policy
from extender.model.errors import BerthError
from extender.runtime import server
from extender.sidecar.app import MAX_BODY_BYTES, build_app
from extender.sidecar.extender import Extender
from extender.sidecar.health import WatchHealth
from extender.sidecar.metrics import Metrics
from extender.state.cluster import Cluster
from tests.deploy.tools import DEPLOY, documents
from tests.harness import Process, eventually, free_port, wait_until
from tests.harness.berth import BERTH
from tests.harness.web import Endpoint
from tests.sidecar.served import NODES, SMALL, call, connect, head, reply, shared_berth

MEBIBYTE = b" " * (1 << 20)
PROBE = b"GET /healthz HTTP/1.1\r\nHost: berth\r\n\r\n"


@pytest.fixture
def berth():
    running = shared_berth()
    before = running.nodes()
    yield running
    assert running.filter(SMALL, ["idle"])["NodeNames"] == ["idle"]
    assert running.nodes() == before
    assert "Traceback" not in running.log()


def read_to_the_end(connection):
    received = bytearray()
    with suppress(ConnectionError):
        while data := connection.recv(1 << 20):
            received += data
    return received


def test_a_body_declared_over_128_mib_is_refused_before_it_is_sent(berth):
    with connect(berth.port) as connection:
        connection.sendall(head(MAX_BODY_BYTES + 1))
        assert reply(connection) == (413, b'{"Error":"the body is larger than 128 MiB"}')


@pytest.mark.parametrize(("excess", "status", "text"), [(0, 200, b"idle"), (1, 413, b"larger than 128 MiB")])
def test_a_chunked_body_may_be_128_mib_and_no_more(berth, excess, status, text):
    with connect(berth.port) as connection:
        connection.sendall(head())
        for chunk in [*[MEBIBYTE] * 127, call().ljust(len(MEBIBYTE) + excess), b""]:
            connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        found = reply(connection)
    assert found[0] == status
    assert text in found[1]


def test_unfinished_bodies_share_one_budget_and_small_calls_still_pass(berth):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(berth.port)) for _ in range(3)]
        for connection in connections:
            connection.sendall(head(MAX_BODY_BYTES))
            for _ in range(90):
                connection.sendall(MEBIBYTE)
        refused = wait_until(lambda: select.select(connections, [], [], 0)[0], what="a refusal")
        assert reply(refused[0]) == (429, b'{"Error":"too many large calls at once"}')
        assert berth.filter(SMALL, ["idle"])["NodeNames"] == ["idle"]


def test_a_body_that_ends_early_is_counted_and_dropped(berth):
    counted = berth.metric("berth_bad_requests_total")
    with connect(berth.port) as connection:
        connection.sendall(head(1000) + b"{")
    wait_until(lambda: berth.metric("berth_bad_requests_total") > counted)


def test_endless_headers_are_refused(berth):
    with connect(berth.port) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nA: ".ljust(server.MAX_HEADER_BYTES + 1, b"a"))
        assert reply(connection) == (400, b"The headers are larger than 256 KiB.")


def test_a_short_pipeline_is_answered_and_a_long_one_is_cut_off(berth):
    last = PROBE.replace(b"Host: berth", b"Connection: close")
    for count, answered in ((5, range(6, 7)), (1000, range(500))):
        with connect(berth.port) as connection:
            connection.sendall(PROBE * count + last)
            assert read_to_the_end(connection).count(b"200 OK") in answered


def test_the_longest_idle_connection_makes_way_for_a_new_one(berth):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(berth.port)) for _ in range(server.MAX_CONNECTIONS + 1)]
        connections[-1].sendall(PROBE)
        assert reply(connections[-1]) == (200, b"ok\n")
        assert read_to_the_end(connections[0]) == b""


def test_a_connection_outlasts_gos_90_idle_seconds_and_uvicorns_usual_5(berth):
    assert server.KEEP_ALIVE_SECONDS > 90
    with connect(berth.port) as connection:
        for idle_seconds in (0, 5.5):
            time.sleep(idle_seconds)
            connection.sendall(head(len(call())) + call())
            assert reply(connection)[0] == 200


@asynccontextmanager
async def impatient_server(monkeypatch, app):
    """Yields the two ends of a connection to a server whose time limit is short."""
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.2)
    monkeypatch.setattr(server, "_CHECK_SECONDS", 0.02)
    with server.listen("127.0.0.1:0") as listener:
        serving = asyncio.create_task(server.serve_http(app, listener))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        try:
            yield reader, writer
        finally:
            writer.close()
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving


@pytest.mark.parametrize("start", [b"POST /filter HTTP/1.1\r\nA: ", head(10**6)], ids=["head", "body"])
async def test_a_request_that_trickles_in_is_cut_off(monkeypatch, start):
    async with impatient_server(monkeypatch, Response()) as (reader, writer):
        writer.write(start)
        await eventually(lambda: reader.at_eof() or writer.is_closing() or writer.write(b"a"), 20)


async def test_a_reply_that_is_taken_little_by_little_is_cut_off(monkeypatch):
    async def endless():
        while True:
            yield MEBIBYTE
            await asyncio.sleep(0)

    async with (
        impatient_server(monkeypatch, StreamingResponse(endless())) as (reader, writer),
        asyncio.timeout(20),
    ):
        writer.write(PROBE)
        with suppress(ConnectionError):
            while await reader.read(len(MEBIBYTE)):
                await asyncio.sleep(0.001)


async def test_a_reply_that_is_not_read_counts_against_the_budget_until_it_is_done(monkeypatch):
    monkeypatch.setattr("extender.sidecar.app.MAX_BUFFERED_BYTES", 3 << 20)
    cluster = Cluster(Policy.model_validate({"mode": "shadow"}))
    health = WatchHealth(cluster, None)
    metrics = Metrics(cluster, health, None)
    app = build_app(Extender(cluster, health, metrics, live=False))
    statuses, reading = asyncio.Queue(), asyncio.Event()

    async def receive():
        return {"type": "http.request", "body": call(NodeNames=["x" * (2 << 20)])}

    async def send(message):
        await (statuses.put(message["status"]) if "status" in message else reading.wait())

    def post():
        return app({"type": "http", "method": "POST", "path": "/filter", "headers": []}, receive, send)

    unread = asyncio.gather(post(), post())
    assert [await statuses.get(), await statuses.get()] == [200, 429]
    reading.set()
    await unread
    await post()
    assert await statuses.get() == 200


def test_the_metrics_port_serves_only_probes_and_metrics(berth):
    request = Endpoint(berth.metrics_port).request
    assert [request("GET", path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert [request("GET", path)[0] for path in ("/v1/nodes", "/v1/apps", "/")] == [404] * 3
    assert [request("POST", path, call())[0] for path in ("/filter", "/prioritize", "/preempt")] == [404] * 3


def test_sigterm_finishes_the_call_under_way_and_exits_with_0(start_berth):
    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", berth.port)) != 0

    berth = start_berth(snapshot=NODES)
    with connect(berth.port) as connection:
        connection.sendall(head(len(call())).replace(b"Host: berth", b"Expect: 100-continue"))
        assert b"100 Continue" in connection.recv(100)
        berth.signal(signal.SIGTERM)
        wait_until(refuses_connections)
        connection.sendall(call())
        assert orjson.loads(reply(connection)[1])["NodeNames"] == ["busy", "idle"]
    assert berth.wait() == 0
    assert "Traceback" not in berth.log()


def fatal_line(*flags, port=None):
    with Process(
        "berth", [BERTH, "serve", "--listen", f"127.0.0.1:{port or free_port()}", *flags]
    ) as process:
        assert process.wait() == 2
        (line,) = (line for line in process.log().splitlines() if "listening on" not in line)
        return line


def test_a_port_in_use_gets_one_line(berth, tmp_path):
    snapshot = tmp_path / "nodes.json"
    snapshot.write_bytes(orjson.dumps({"kind": "List", "items": NODES}))
    line = fatal_line("--snapshot", snapshot, port=berth.port)
    assert f"cannot listen on 127.0.0.1:{berth.port}: Address already in use" in line


def test_a_bad_kubeconfig_gets_one_line(tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text("clusters: [")
    assert str(kubeconfig) in fatal_line("--kubeconfig", kubeconfig)


def test_a_missing_permission_gets_one_line(plane):
    role, binding = documents((DEPLOY / "kubeadm/role.yaml").read_text())
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["daemonsets"]]
    plane.api.create_all([role, binding])
    line = fatal_line("--kubeconfig", plane.scheduler_kubeconfig)
    assert "daemonsets" in line
    assert "system:kube-scheduler" in line


@pytest.mark.parametrize("address", ["8888", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:http"])
def test_an_address_needs_a_host_and_a_port(address):
    with pytest.raises(BerthError, match="expected HOST:PORT"):
        server.listen(address)
