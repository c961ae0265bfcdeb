"""The queue tree, and what is charged to it."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from extender.config.policy import Queue
from extender.model.claims import DeviceCharge
from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender_core.counts import add_count

DEFAULT_QUEUE = "root.default"

# A namespace, and the queue that a pod there names. Usage is kept by account, so that a
# new policy need not visit every pod.
Account = tuple[str, str | None]


class Route(NamedTuple):
    queue: str
    charged: tuple[str, ...]  # the configured queues at and above it, nearest first
    forbidden: str | None  # the configured queue that the account names and may not use


def lineage(queue: str) -> Iterator[str]:
    """A queue, then its ancestors."""
    while queue:
        yield queue
        queue = queue.rpartition(".")[0]


class Tree:
    def __init__(self, configured: Mapping[str, Queue]) -> None:
        self.configured = configured
        self.route = lru_cache(maxsize=16_384)(self._route)
        listings: dict[str, list[str]] = {}
        for name, queue in configured.items():
            for namespace in queue.namespaces or ():
                listings.setdefault(namespace, []).append(name)
        # A parent lists its children's namespaces too, which must not let them move up to it.
        self._homes = {
            namespace: [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
            for namespace, names in listings.items()
        }

    def _route(self, account: Account) -> Route:
        namespace, named = account
        homes = self._homes.get(namespace, [])
        default = homes[0] if homes else DEFAULT_QUEUE
        queue = (named or default)[:253]
        forbidden = next((name for name in lineage(queue) if not self._admits(name, namespace)), None)
        if forbidden or (homes and not any(name in homes for name in lineage(queue))):
            queue = default
        return Route(queue, tuple(name for name in lineage(queue) if name in self.configured), forbidden)

    def _admits(self, name: str, namespace: str) -> bool:
        allowed = self.configured[name].namespaces if name in self.configured else None
        return allowed is None or namespace in allowed


class Usage:
    """A claim that pods share counts once in each queue, even if they are in several queues below it."""

    def __init__(self, tree: Tree) -> None:
        self._unshared: dict[Account, dict[str, int]] = {}
        self._sharers: dict[tuple[Account, DeviceCharge], int] = {}  # how many pods have each charge
        self.set_tree(tree)

    def set_tree(self, tree: Tree) -> None:
        self._tree = tree
        self.by_queue: dict[str, dict[str, int]] = {name: {} for name in tree.configured}
        self._claims: dict[tuple[str, str], dict[DeviceCharge, int]] = {}  # by queue and claim
        for account, amounts in self._unshared.items():
            self._post_to_queues(account, amounts, 1)
        for account, charge in self._sharers:
            self._post_shared(account, charge, 1)

    def counts(self, queue: str, claim: str) -> bool:
        return (queue, claim) in self._claims

    def by_any_queue(self) -> dict[str, dict[str, int]]:
        """Unlike `by_queue`, this has the queues that pods name and the policy doesn't."""
        used: dict[str, dict[str, int]] = {}
        for account, amounts in self._unshared.items():
            for name in lineage(self._tree.route(account).queue):
                add_to(used.setdefault(name, {}), amounts)
        queues = ((lineage(self._tree.route(account).queue), charge) for account, charge in self._sharers)
        for name, charge in {(name, charge) for names, charge in queues for name in names}:
            add_to(used.setdefault(name, {}), charge.amounts)
        return used

    def post(self, account: Account, pod: Pod, sign: int) -> None:
        self._post(account, pod.footprint.requests, sign)
        for each in pod.device_charges:
            if not each.shared_claim:
                self._post(account, each.amounts, sign)
                continue
            # Two pods may have been charged for a claim before and after it got its devices.
            key = account, replace(each, is_allocated=False)
            was_counted = key in self._sharers
            add_count(self._sharers, key, sign)
            if was_counted != (key in self._sharers):
                self._post_shared(*key, sign)

    def _post(self, account: Account, amounts: Amounts, sign: int) -> None:
        total = self._unshared.setdefault(account, {})
        add_to(total, amounts, sign)
        if not total:
            del self._unshared[account]
        if self.by_queue:
            self._post_to_queues(account, amounts, sign)

    def _post_to_queues(self, account: Account, amounts: Amounts, sign: int) -> None:
        for name in self._tree.route(account).charged:
            add_to(self.by_queue[name], amounts, sign)

    def _post_shared(self, account: Account, charge: DeviceCharge, sign: int) -> None:
        for name in self._tree.route(account).charged:
            charges = self._claims.setdefault(key := (name, charge.shared_claim or ""), {})
            was_counted = charge in charges
            add_count(charges, charge, sign)
            if was_counted != (charge in charges):
                add_to(self.by_queue[name], charge.amounts, sign)
            if not charges:
                del self._claims[key]


def add_to(total: dict[str, int], amounts: Amounts, sign: int = 1) -> None:
    for name, amount in amounts.items():
        add_count(total, name, sign * amount)
