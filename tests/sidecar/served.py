"""A small snapshot, and raw calls to the `berth serve` that holds it."""

import atexit
import functools
import http.client
import socket

import orjson

from tests.harness import Berth, free_port
from tests.harness.objects import node, pod, stored
from tests.harness.waiting import TIMEOUT

NODES = [stored(node(name, cpu="4")) for name in ("busy", "idle")]
HOG = stored(pod("hog", cpu="3", ports=[80], node="busy"), uid="hog-uid")
SMALL, LARGE = stored(pod("small", cpu="500m")), stored(pod("large", cpu="2"))


@functools.cache
def shared_berth():
    """One process for all the tests that leave it running."""
    port = free_port()
    berth = Berth(snapshot=[*NODES, HOG], flags=["--metrics-listen", f"127.0.0.1:{port}"])
    berth.metrics_port = port
    atexit.register(berth.kill)
    return berth


def call(body=SMALL, **fields):
    return orjson.dumps({"Pod": body, "NodeNames": ["busy", "idle"]} | fields)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT)


def head(length=None):
    size = b"Transfer-Encoding: chunked" if length is None else b"Content-Length: %d" % length
    return b"POST /filter HTTP/1.1\r\nHost: berth\r\n%b\r\n\r\n" % size


def reply(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read()
