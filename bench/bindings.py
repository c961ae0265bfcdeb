"""Pods for a real kube-scheduler, and the times at which it binds them."""

import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import grpc

from bench.cluster import NODE_PREFIX, Pod
from bench.stage import NEW_PODS, TIMEOUT_SECONDS, Stage
from bench.storage import Storage
from tests.harness import wait_until


class Bindings:
    """Writes to etcd and watches it, which leaves the API server to kube-scheduler. Pods go by their keys."""

    def __init__(self, stage: Stage) -> None:
        self.created: dict[str, float] = {}
        self.bound: dict[str, float] = {}
        self.live: set[str] = set()
        self._stage = stage
        self._storage = Storage(stage.plane.etcd.url)
        writes = self._storage.watch(f"pods/{NEW_PODS}")
        self._follower = threading.Thread(target=self._follow, args=(writes,), daemon=True)
        self._follower.start()

    def __enter__(self) -> "Bindings":
        return self

    def __exit__(self, *_: object) -> None:
        self.delete(self.live)
        self._storage.close()
        self._follower.join()

    def create(self, pods: Iterable[Pod]) -> list[str]:
        entries = dict(map(self._stage.entry, pods))
        self.created |= dict.fromkeys(entries, time.monotonic())
        self.live.update(entries)
        self._storage.put(entries.items())
        return list(entries)

    def delete(self, keys: Collection[str]) -> None:
        self._storage.delete(keys)
        self.live = self.live.difference(keys)

    def wait_for(self, keys: Collection[str]) -> None:
        wait_until(
            lambda: all(key in self.bound for key in reversed(keys)),
            TIMEOUT_SECONDS / 3,
            lambda: f"{sum(key not in self.bound for key in keys)} of {len(keys)} pods to be bound",
        )

    def rate(self, pods: Iterable[Pod]) -> float:
        """Pods bound a second in a burst, less its start, which shares the machine with their creation."""
        keys = self.create(pods)
        self.wait_for(keys)
        times = sorted(self.bound[key] for key in keys)[len(keys) // 4 :]
        self.delete(keys)
        return (len(times) - 1) / (times[-1] - times[0])

    def _follow(self, writes: Iterable[tuple[str, bytes]]) -> None:
        with suppress(grpc.RpcError):  # from closing the channel
            for key, value in writes:
                if NODE_PREFIX.encode() in value:
                    self.bound.setdefault(key, time.monotonic())
