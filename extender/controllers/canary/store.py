"""Reads and writes one CanarySet's objects in the API server.

They are read afresh for every decision, because a cache that lags could show a member as Ready after it
went down, or show the state from before the last move.
"""

from collections.abc import Iterable

from extender.controllers.canary import manifests
from extender.controllers.canary.cleaning import Delete
from extender.controllers.canary.manifests import SET_UID_LABEL, Json, Owner
from extender.controllers.canary.observe import Objects
from extender.controllers.canary.records import Member, SetStatus, Spec
from extender.controllers.canary.scene import OwnedClaim, OwnedPod, OwnedStatefulSet
from extender.kube import api
from extender.kube.api import PODS, Resource, find
from extender.kube.connection import Connection
from extender.kube.feed import resource_of
from extender.model.kinds import Kind

CANARY_SETS = Resource("berth.internal", "v1alpha1", "canarysets", "CanarySet")
STATEFUL_SETS = resource_of(Kind.STATEFUL_SET)
CLAIMS = resource_of(Kind.VOLUME_CLAIM)
BUDGETS = resource_of(Kind.DISRUPTION_BUDGET)

_RESOURCE_OF = {OwnedStatefulSet: STATEFUL_SETS, OwnedPod: PODS, OwnedClaim: CLAIMS}


class SetStore:
    def __init__(self, connection: Connection, owner: Owner, spec: Spec) -> None:
        self._connection = connection
        self._owner = owner
        self._spec = spec

    async def read(self, state: SetStatus) -> Objects:
        owner, members = self._owner, range(self._spec.members)
        uses_claims = self._spec.storage_class_name or any(member.volume for member in state.members)
        # StatefulSets are read first, so that any pod or claim that a deleted one created is still seen.
        stateful_sets = await self._read_all(STATEFUL_SETS, map(owner.stateful_set_name, members))
        budget = await find(self._connection, BUDGETS, owner.namespace, owner.stem)
        claims = await self._read_all(CLAIMS, map(owner.claim_name, members if uses_claims else ()))
        # Pods are read last, so that their readiness is as fresh as it can be.
        pods = await self._read_all(PODS, map(owner.pod_name, members))
        return Objects(stateful_sets, pods, claims, budget)

    async def _read_all(self, resource: Resource, needed: Iterable[str]) -> dict[str, Json]:
        """Returns the objects with this set's label, and any other object that has a needed name."""
        namespace = self._owner.namespace
        selector = f"{SET_UID_LABEL}={self._owner.uid}"
        items = await api.list_objects(self._connection, resource, namespace, label_selector=selector)
        found = {item["metadata"]["name"]: item for item in items}
        for name in needed:
            if name not in found and (item := await find(self._connection, resource, namespace, name)):
                found[name] = item
        return found

    async def save(self, canary_set: Json, status: Json) -> None:
        """Raises a conflict if the set has changed since it was read."""
        place = (CANARY_SETS, self._owner.namespace, self._owner.name)
        await api.replace(self._connection, *place, canary_set | {"status": status}, subresource="status")

    async def delete(self, chore: Delete) -> None:
        target = chore.target
        place = (_RESOURCE_OF[type(target)], self._owner.namespace, target.name)
        await api.delete(self._connection, *place, uid=target.uid, grace_seconds=0 if chore.force else None)

    async def write_stateful_set(self, index: int, member: Member, objects: Objects) -> None:
        manifest = manifests.stateful_set(self._owner, self._spec, index, member)
        existing = objects.stateful_sets.get(manifest["metadata"]["name"])
        await self._write(STATEFUL_SETS, manifest, existing, ("replicas", "template"))

    async def write_budget(self, min_available: int, objects: Objects) -> None:
        manifest = manifests.budget(self._owner, min_available)
        await self._write(BUDGETS, manifest, objects.budget, manifest["spec"])

    async def _write(
        self, resource: Resource, manifest: Json, existing: Json | None, fields: Iterable[str]
    ) -> None:
        # A server-side apply would take over someone else's object if it had taken the name since the read.
        namespace, name = self._owner.namespace, manifest["metadata"]["name"]
        if existing is None:
            await api.create(self._connection, resource, namespace, manifest)
            return
        spec = existing["spec"] | {field: manifest["spec"][field] for field in fields}
        await api.replace(self._connection, resource, namespace, name, existing | {"spec": spec})
