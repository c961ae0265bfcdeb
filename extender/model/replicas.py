"""Reads pods quickly, by working out only once what the replicas of a workload have in common."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from sys import intern

import msgspec
from msgspec.structs import replace

from extender.model.constraints import NodeTerm
from extender.model.decoding import Json, Shape, outline_of, parse, read_version
from extender.model.errors import InputError
from extender.model.pod import Pod, read_pod, shared_time
from extender.model.shapes import (
    Condition,
    Metadata,
    PodObject,
    PodResourceClaimStatus,
    PodSpec,
    PodStatus,
    Volume,
)
from extender.model.sharing import Shared, digest

_LARGEST_BYTES = 64 << 10

# These fields differ between replicas. All other fields that Berth reads are compared as text.
_OWN_FIELDS = {
    (Metadata, "name"),
    (Metadata, "uid"),
    (Metadata, "resource_version"),
    (Metadata, "creation_timestamp"),
    (PodSpec, "node_name"),
    (PodStatus, "start_time"),
    (Condition, "last_transition_time"),
    (NodeTerm, "match_fields"),
    (PodResourceClaimStatus, "resource_claim_name"),
}
# Only an ephemeral volume's name is read. Its claim is named after the pod, which then stands for no other.
_UNCOMPARED_FIELDS = {(Volume, "name")}
# A key ends in one of these, by whether the pods are unbound, and whether no claim was made for them.
_SORTS = ((b"a", b"b"), (b"c", b"d"))


class _Own(Shape):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str = ""
    node_name: str = ""
    start_time: str = ""
    match_fields: object = None
    resource_claim_name: str | None = None


class _Example(msgspec.Struct, gc=False):
    pod: Pod
    is_confirmed: bool = False


class ReplicaReader:
    """Gives the same results as `read`. `also` has the keys that it reads beyond a PodObject's."""

    def __init__(self, read: Callable[[Json], Pod] = read_pod, also: Iterable[tuple[type, str]] = ()) -> None:
        outline = outline_of(PodObject, apart=_OWN_FIELDS, without=_UNCOMPARED_FIELDS, also=also)
        assert outline is not None
        self._divide = outline.divide
        self._read = read
        # Each entry lasts as long as the cluster has that very record.
        self._examples: Shared[_Example] = Shared(attrgetter("pod"))

    def __call__(self, raw: Json) -> Pod:
        common, own_text = self._divide(raw)
        if len(common) + len(own_text) > _LARGEST_BYTES:
            return self._read(raw)
        try:
            own = msgspec.convert(parse(own_text), _Own)
        except (InputError, msgspec.ValidationError):
            return self._read(raw)  # This raises an error that names the field's place.
        key = digest(common) + _SORTS[not own.node_name][not own.resource_claim_name]
        example = self._examples.find(key)
        if example is not None and example.is_confirmed:
            return _with_own(example.pod, own)
        # A pod that has no replica, such as a StatefulSet's, is read from the watch and again from a call.
        if (
            example is not None
            and own.uid
            and example.pod.version
            and _with_own(example.pod, own) == example.pod
        ):
            return example.pod
        pod = self._read(raw)
        if _could_stand_for_others(pod, own, bytes(common)):
            if example is None:
                self._examples.put(key, _Example(pod), len(common))
            elif _predicts(example.pod, pod, own):
                example.is_confirmed = True
        return pod


def _predicts(first: Pod, pod: Pod, own: _Own) -> bool:
    """A pod stands for its replicas only after it has predicted one of another name.

    That keeps out any record with a field that is derived from the pod's name or UID.
    """
    return first.name != pod.name and first.uid != pod.uid and _with_own(first, own) == pod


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
        created=shared_time(own.creation_timestamp),
        started=shared_time(own.start_time),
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
