"""The cordons of one run. Each is marked until the run ends, so that no one else's cordon is ever lifted."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from extender.controllers.executor import writes
from extender.controllers.executor.guard import WATCH_SECONDS, Guard, Host, to_the_end
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.model.errors import BerthError
from extender.model.node import CORDON
from extender.state.cluster import Cluster


class Cordons:
    def __init__(self, connection: Connection, cluster: Cluster, host: Host, guard: Guard) -> None:
        self._connection, self._cluster, self._host, self._guard = connection, cluster, host, guard
        self._own: dict[str, float] = {}  # when each mark must be renewed
        guard.chores.append(self._renew)

    def adopt_leftovers(self) -> list[str]:
        for name, node in sorted(self._cluster.nodes.items()):
            if node.cordon_expiry is not None:
                self._own[name] = 0
                self._host.report(f"{name}: an earlier run left its cordon")
        return list(self._own)

    def lift_in(self, fork: Cluster) -> None:
        for node in filter(None, map(fork.nodes.get, self._own)):
            taints = tuple(each for each in node.taints if each.key != CORDON.key)
            fork.put_node(replace(node, unschedulable=False, taints=taints, cordon_expiry=None))

    async def keep_only(self, names: Collection[str]) -> None:
        """Returns once the watch shows it."""
        nodes = self._cluster.nodes
        for name in names:
            # Someone may have uncordoned a node that an earlier run left, and not taken off the mark.
            if name not in self._own or (name in nodes and not nodes[name].unschedulable):
                self._own[name] = time.monotonic() + writes.TAINT_SECONDS / 2
                if await to_the_end(writes.cordon(self._connection, name)):
                    self._host.report(f"{name}: cordoned")
                else:
                    del self._own[name]
        lifted = self._own.keys() - set(names)
        for name in sorted(lifted):
            await to_the_end(writes.end_cordon(self._connection, name, lift=True))
            del self._own[name]
            self._host.report(f"{name}: uncordoned")

        def is_shown() -> bool:
            closed = all(nodes[name].unschedulable for name in names if name in nodes)
            return closed and all(nodes[name].cordon_expiry is None for name in lifted if name in nodes)

        if not await self._guard.until(is_shown, WATCH_SECONDS):
            raise BerthError("a cordon did not stay on its node, so no more pods were moved")

    async def end(self, *, lift: bool) -> list[str]:
        """Takes off the marks, and with `lift` the cordons too. Returns the lines to report."""
        lines = []
        for name in sorted(self._own):
            try:
                await writes.end_cordon(self._connection, name, lift=lift)
                lines += [f"{name}: uncordoned"] * lift
            except ApiError as error:
                lines.append(f"{name} may stay cordoned until the next run: {error}")
        self._own.clear()
        return lines

    async def _renew(self) -> None:
        for name in [name for name, due in self._own.items() if due <= time.monotonic()]:
            self._own[name] = time.monotonic() + writes.TAINT_SECONDS / 2
            await to_the_end(writes.renew_cordon(self._connection, name))
