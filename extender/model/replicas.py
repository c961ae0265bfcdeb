"""Reads pods quickly, by working out only once what the replicas of a workload have in common."""

from collections.abc import Callable, Iterable
from sys import intern

import msgspec
from msgspec.structs import replace

from extender.model.constraints import NodeTerm
from extender.model.decoding import Json, Shape, outline_of, parse, read_version
from extender.model.errors import InputError
from extender.model.pod import Pod, read_pod
from extender.model.shapes import Condition, Metadata, PodObject, PodResourceClaimStatus, PodSpec, Volume

MAX_BYTES = 12 << 20  # This is enough for about 7,500 workloads.
_LARGEST_BYTES = 64 << 10

# These fields differ between replicas. All other fields that Berth reads are compared as text.
_OWN_FIELDS = {
    (Metadata, "name"),
    (Metadata, "uid"),
    (Metadata, "resource_version"),
    (Metadata, "creation_timestamp"),
    (PodSpec, "node_name"),
    (Condition, "last_transition_time"),
    (NodeTerm, "match_fields"),
    (PodResourceClaimStatus, "resource_claim_name"),
}
# Only an ephemeral volume's name is read. Its claim is named after the pod, which then stands for no other.
_UNCOMPARED_FIELDS = {(Volume, "name")}
# The text that replicas have in common, whether they are unbound, and whether no claim was made for them.
_Key = tuple[bytes, bool, bool]


class _Own(Shape):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str = ""
    node_name: str = ""
    match_fields: object = None
    resource_claim_name: str | None = None


class ReplicaReader:
    """Gives the same results as `read`. `also` has the keys that it reads beyond a PodObject's."""

    def __init__(self, read: Callable[[Json], Pod] = read_pod, also: Iterable[tuple[type, str]] = ()) -> None:
        outline = outline_of(PodObject, apart=_OWN_FIELDS, without=_UNCOMPARED_FIELDS, also=also)
        assert outline is not None
        self._divide = outline.divide
        self._read = read
        self._first: dict[_Key, Pod] = {}
        self._confirmed: dict[_Key, Pod] = {}
        self._bytes = 0

    def __call__(self, raw: Json) -> Pod:
        common, own_text = self._divide(raw)
        if len(common) + len(own_text) > _LARGEST_BYTES:
            return self._read(raw)
        try:
            own = msgspec.convert(parse(own_text), _Own)
        except (InputError, msgspec.ValidationError):
            return self._read(raw)  # This raises an error that names the field's place.
        key = bytes(common), not own.node_name, not own.resource_claim_name
        if (replica := self._confirmed.get(key)) is not None:
            return _with_own(replica, own)
        pod = self._read(raw)
        if _could_stand_for_others(pod, own, key[0]):
            self._learn(key, pod, own)
        return pod

    def _learn(self, key: _Key, pod: Pod, own: _Own) -> None:
        """A pod stands for its replicas only after it has predicted one of another name.

        That keeps out any record with a field that is derived from the pod's name or UID.
        """
        first = self._first.get(key)
        if first is None:
            if self._bytes > MAX_BYTES:
                self._first, self._confirmed, self._bytes = {}, {}, 0
            self._first[key] = pod
            self._bytes += len(key[0]) + 600
        elif first.name != pod.name and first.uid != pod.uid and _with_own(first, own) == pod:
            self._confirmed[key] = self._first.pop(key)


def _with_own(replica: Pod, own: _Own) -> Pod:
    claims = replica.resource_claims
    if own.resource_claim_name:
        claims = (replace(claims[0], resource_claim_name=own.resource_claim_name),)
    return replace(
        replica,
        resource_claims=claims,
        uid=own.uid or f"{replica.namespace}/{own.name}",
        name=own.name,
        version=read_version(own.resource_version),
        created=own.creation_timestamp,
        node=intern(own.node_name) if own.node_name else None,
    )


def _could_stand_for_others(pod: Pod, own: _Own, common: bytes) -> bool:
    """Two replicas may share a time or a pinned node by chance, so comparing them would prove nothing."""
    pinned = own.match_fields is not None and (pod.constraints.node_terms or pod.constraints.preferred_nodes)
    has_own = pod.eviction.opt_out_seconds or pod.move or pod.kept_room
    # `own` has the name of only one of the claims that were made for the pod.
    if own.resource_claim_name and not (
        [each.resource_claim_name for each in pod.resource_claims] == [own.resource_claim_name]
        and pod.resource_claims[0].resource_claim_template_name
        and common.count(b"resourceClaimTemplateName") == 1
    ):
        return False
    return not (pinned or has_own) and pod.unschedulable_since is None


read_replica = ReplicaReader()
