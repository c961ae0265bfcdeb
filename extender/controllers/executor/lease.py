"""The Lease that a command or the controller holds while it moves pods, so that no two do that at once."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime

from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.lease import DURATION_SECONDS, Lease
from extender.model.errors import BerthError

# Every cluster has this namespace, so runs agree on it wherever Berth is installed.
NAMESPACE, NAME = "kube-system", "berth-moves"
PATIENCE_SECONDS = DURATION_SECONDS + 5  # A killed run's Lease has expired by then.


class LeaseBusy(BerthError):
    pass


class LeaseLost(BerthError):
    """Another run has taken over, and it will finish or undo what this one began."""


async def is_abandoned(connection: Connection) -> bool:
    """Whether its holder has stopped renewing the Lease. False if it can't be read."""
    try:
        spec = (await api.get(connection, api.LEASES, NAMESPACE, NAME)).get("spec", {})
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return False
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return False
    return datetime.fromisoformat(spec["renewTime"]).timestamp() + DURATION_SECONDS < time.time()


class _NamedLease(Lease):
    @property
    def spec(self) -> api.Object:
        return dict((self._record or {}).get("spec", {}))

    async def _create(self, namespace: str, body: api.Object) -> api.Object:
        """RBAC can limit a creation to one name only if it comes as an update."""
        return await api.replace(self._connection, api.LEASES, namespace, self._name, body)


class MovesLease:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._term: tuple[_NamedLease, object] | None = None  # with its number of transitions

    @property
    def has_lapsed(self) -> bool:
        """It was not renewed in time. The run may go on once it is, unless another held it meanwhile."""
        return self._term is not None and not self._term[0].held

    def check(self) -> None:
        if self._term is not None and self._term[0].spec.get("leaseTransitions") != self._term[1]:
            raise LeaseLost(f"another run took the Lease {NAMESPACE}/{NAME}, so this one has stopped")

    @asynccontextmanager
    async def hold(self, report: Callable[[str], None]) -> AsyncIterator[None]:
        lease = _NamedLease(self._connection, [NAMESPACE], NAME)
        keeping = asyncio.create_task(lease.run(lambda: asyncio.sleep(0)))
        try:
            deadline, holder = time.monotonic() + PATIENCE_SECONDS, None
            while not lease.held:
                if holder is None and (holder := lease.spec.get("holderIdentity")):
                    report(f"waiting for {holder}, which holds the Lease {NAMESPACE}/{NAME}")
                if time.monotonic() > deadline:
                    cause = f"{holder} is moving pods" if holder else "the Lease could not be taken"
                    raise LeaseBusy(f"{cause} ({NAMESPACE}/{NAME}), so nothing was changed")
                await asyncio.sleep(0.02)
            self._term = lease, lease.spec.get("leaseTransitions")
            yield
        finally:
            self._term = None
            keeping.cancel()
            await asyncio.gather(keeping, return_exceptions=True)
