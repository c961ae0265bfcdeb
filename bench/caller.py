"""Calls an extender as kube-scheduler does, with as little of the client's own time as can be."""

import itertools
import socket
from collections.abc import Iterator
from time import perf_counter

import httptools
import orjson


def request(verb: str, pod: bytes, names: list[str]) -> bytes:
    body = b'{"Pod":%b,"Nodes":null,"NodeNames":%b}' % (pod, orjson.dumps(names))
    head = f"POST /{verb} HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: Go-http-client/1.1\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def offers(names: list[str], size: int) -> Iterator[list[str]]:
    """kube-scheduler starts each search where the last one ended."""
    twice = names * 2
    for start in itertools.count(0, size + 1):
        yield twice[start % len(names) :][:size]


class Caller:
    """One kept-alive connection. The clock runs from the first byte sent to the last one read."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = memoryview(bytearray(1 << 20))
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._complete = False

    def __enter__(self) -> "Caller":
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._complete = True

    def send(self, message: bytes) -> tuple[float, bytes]:
        self._chunks, self._complete = [], False
        began = perf_counter()
        self._socket.sendall(message)
        while not self._complete:
            if not (size := self._socket.recv_into(self._buffer)):
                raise ConnectionError("the extender closed the connection")
            self._parser.feed_data(self._buffer[:size])
        seconds, body = perf_counter() - began, b"".join(self._chunks)
        assert self._parser.get_status_code() == 200, body
        return seconds, body
