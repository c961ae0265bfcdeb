"""kube-scheduler's extender protocol: reading calls and writing replies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import field
from msgspec.structs import replace

from extender.model.constraints import Constraints, Toleration
from extender.model.decoding import MAX_VALUES, Json, Shape, decoder, elements, encode, members, parse
from extender.model.errors import InputError
from extender.model.pod import Pod, reduce_pod
from extender.model.replicas import read_replica
from extender.model.shapes import AnyObject, PodObject
from extender_core.ledger import Ledger
from extender_core.offer import MAX_NODES, Offer, Reason
from extender_core.reply import filter_result
from extender_core.score import count_passing

MAX_OBJECT_BYTES = 8 << 20  # etcd stores no object over 1.5 MiB.
MAX_NAMES_BYTES = 16 << 20
MAX_NODE_RULES = 256  # Each toleration, affinity requirement or spread constraint visits every node.
UNSEEN = Reason("unseen", "node(s) were not yet known to Berth")

T = TypeVar("T")
ANY_NODE = Constraints(tolerations=(Toleration(operator="Exists"),), has_preferences=True)
_preference = attrgetter("preference")
_USUAL_POD_BYTES = 256 << 10
_BEFORE, _BETWEEN = b'{"Pod":', b',"Nodes":null,"NodeNames":'
_NAMES_IN_REPLY = len(b'{"NodeNames":')


class MetaPod(Shape):
    uid: str = field(default="", name="UID")


class Victims(Shape, omit_defaults=False):
    pods: tuple[MetaPod, ...] = field(default=(), name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class _WholeVictims(Shape):
    pods: tuple[AnyObject, ...] = field(default=(), name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


_decode_names = decoder(list[str], from_caller=True)
_decode_pod = decoder(PodObject, from_caller=True)
_decode_object = decoder(AnyObject, from_caller=True)
_decode_victims = decoder(Victims, from_caller=True)
_decode_whole_victims = decoder(_WholeVictims, from_caller=True)


@dataclass(slots=True)
class Call:
    """A filter or prioritize call."""

    pod: Pod
    names: Json  # This array stays as text, and the core looks the names up in place.
    whole_nodes: list[memoryview] | None

    def offer(self, ledger: Ledger) -> Offer:
        try:
            offer = Offer.from_json(ledger, self.names)
            return Offer.of(ledger, _decode_names(self.names)) if offer is None else offer
        except ValueError as error:
            raise InputError(f"NodeNames: {error}") from None

    def filtered(self, offer: Offer, most_reasons: int = -1) -> bytes:
        if count_passing(offer) < len(offer):
            return filter_result(offer, UNSEEN, self.whole_nodes, most_reasons)
        if self.whole_nodes is None:
            nodes = b'"NodeNames":' + self.names
        else:
            nodes = b'"Nodes":{"items":[%b]}' % b",".join(self.whole_nodes)
        return b'{%b,"FailedNodes":{},"FailedAndUnresolvableNodes":{}}' % nodes


class CallReader:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._last: tuple[bytes, Pod] | None = None  # Prioritize sends the same pod as the filter before it.

    def read_call(self, body: bytes) -> tuple[Call, Offer]:
        # In kube-scheduler's own layout, the pod and the names can be found without a pass over the names.
        if (seam := _seam(body)) and len(body) <= MAX_NAMES_BYTES:
            names = memoryview(body)[seam + len(_BETWEEN) : body.rindex(b"}")]
            try:
                if (offer := Offer.from_json(self._ledger, names)) is not None:
                    return Call(self._read_pod(body[len(_BEFORE) : seam]), names, None), offer
            except ValueError:
                pass  # The slower way names the fault.
        call = self._read_any_call(body)
        if len(call.names) > MAX_NAMES_BYTES:
            raise InputError(f"NodeNames: larger than {MAX_NAMES_BYTES >> 20} MiB")
        return call, call.offer(self._ledger)

    def _read_any_call(self, body: bytes) -> Call:
        pod, fields = self._read_body(body)
        names, nodes = fields.get("nodenames"), fields.get("nodes")
        if nodes is not None and (names is None or names == memoryview(b"[]")):
            items = _at("Nodes", _fields, nodes).get("items", b"[]")
            whole = Call(pod, *_at("Nodes.items", _whole_nodes, items))
            if whole.whole_nodes or names is None:
                return whole
        if names is None:
            raise InputError("the call has neither NodeNames nor Nodes")
        return Call(pod, names, None)

    def read_preemption(self, body: bytes) -> tuple[Pod, dict[str, Victims]]:
        pod, fields = self._read_body(body)
        victims: dict[str, Victims] = {}
        for key, read in (("NodeNameToVictims", _whole_victims), ("NodeNameToMetaVictims", _decode_victims)):
            if key.lower() in fields:
                victims |= _at(key, _victims_by_node, fields[key.lower()], read)
        return pod, victims

    def _read_body(self, body: bytes) -> tuple[Pod, dict[str, memoryview]]:
        fields = _at("the body", _fields, body.strip())
        if "pod" not in fields:
            raise InputError("the call has no Pod")
        return self._read_pod(bytes(fields["pod"])), fields

    def _read_pod(self, raw: bytes) -> Pod:
        if self._last is None or self._last[0] != raw:
            self._last = raw, _few_rules(_read_stored_pod(raw) or _read_any_pod(raw))
        return self._last[1]


def _read_stored_pod(raw: bytes) -> Pod | None:
    """The quick way, for a pod as the API server spells it. The watch has often read one like it already."""
    try:
        pod = read_replica(raw) if len(raw) <= _USUAL_POD_BYTES else None
    except InputError:
        return None  # The other way names the fault.
    return pod if pod is not None and pod.version and pod.images.containers else None


def _read_any_pod(raw: bytes) -> Pod:
    pod = _at("Pod", _decode_pod, _at("Pod", _small, raw))
    if pod.metadata is None and pod.spec is None:
        raise InputError("Pod: has neither metadata nor a spec")
    return reduce_pod(pod)


def asks_about_survivors(body: bytes, filter_body: bytes, filter_reply: bytes) -> bool:
    """Whether `body` has the same pod as a filter call, and just the nodes that passed there."""
    seam = _seam(body)
    if not seam:
        return False
    start, end = seam + len(_BETWEEN), body.rindex(b"}")
    return (
        filter_body.startswith(memoryview(body)[:start])
        and filter_reply.startswith(memoryview(body)[start:end], _NAMES_IN_REPLY)
        and filter_reply.startswith(b',"FailedNodes":{', _NAMES_IN_REPLY + end - start)
        and body.startswith(b'"]', end - 2)
    )


def _seam(body: bytes) -> int:
    """Where the pod ends in a call that is laid out as kube-scheduler does it, or 0."""
    usual = body.startswith(_BEFORE) and body.endswith((b"]}", b"]}\n"))
    return max(0, body.find(_BETWEEN)) if usual else 0


def preemption_result(victims: Mapping[str, Victims]) -> bytes:
    return encode({"NodeNameToMetaVictims": victims})


def _at(place: str, read: Callable[..., T], *arguments: Any) -> T:
    try:
        return read(*arguments)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _fields(raw: Json) -> dict[str, memoryview]:
    """Splits an object. Its keys are put in lower case, because Go reads them in any case."""
    return {key.lower(): value for key, value in members(raw, MAX_VALUES).items()}


def _small(raw: Json) -> Json:
    if len(raw) > MAX_OBJECT_BYTES:
        raise InputError(f"larger than {MAX_OBJECT_BYTES >> 20} MiB")
    return raw


def _few_rules(pod: Pod) -> Pod:
    own = pod.constraints
    rules = len(own.tolerations) + len(own.preferred_pods) + len(own.soft_spread)
    for term in (*(own.node_terms or ()), *map(_preference, own.preferred_nodes)):
        rules += max(1, len(term.match_expressions or ()) + len(term.match_fields or ()))
    # kube-scheduler has already applied these rules, so Berth can ignore a set that is too costly to check.
    return pod if rules <= MAX_NODE_RULES else replace(pod, constraints=ANY_NODE)


def _whole_nodes(raw: Json) -> tuple[bytes, list[memoryview]]:
    items, names = elements(raw, MAX_VALUES), []
    for item in items:
        parse(_small(item))  # The reply repeats this text, so all of it must be valid.
        names.append(_decode_object(item).metadata.name)
        if not names[-1]:
            raise InputError("a node has no name")
    return encode(names), items


def _victims_by_node(raw: Json, read: Callable[[Json], Victims]) -> dict[str, Victims]:
    by_node, victims, pods = members(raw, MAX_VALUES), {}, 0
    if len(by_node) > MAX_NODES or sum(map(len, by_node)) > MAX_NAMES_BYTES:
        raise InputError(f"more than {MAX_NODES} nodes, or {MAX_NAMES_BYTES >> 20} MiB of their names")
    for node, each in by_node.items():
        victims[node] = read(each)
        if (pods := pods + len(victims[node].pods)) > MAX_VALUES:
            raise InputError(f"more than {MAX_VALUES} victims")
    return victims


def _whole_victims(raw: Json) -> Victims:
    whole = _decode_whole_victims(raw)
    return Victims(tuple(MetaPod(each.metadata.uid or "") for each in whole.pods), whole.violations)
