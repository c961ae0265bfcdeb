"""kube-scheduler's extender protocol: reading calls and writing replies."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from msgspec import Raw, field
from msgspec.structs import replace

from extender.model.constraints import Constraints, Toleration
from extender.model.decoding import Json, Shape, decoder, encode
from extender.model.errors import InputError
from extender.model.pod import Pod, reduce_pod
from extender.model.shapes import AnyObject, PodObject
from extender.sidecar.reading import bounded, few_values, loosely
from extender_core.ledger import Ledger
from extender_core.offer import MAX_NODES, Offer, Reason
from extender_core.reply import filter_result

# etcd stores no object over 1.5 MiB.
MAX_POD_BYTES = 8 << 20
MAX_NAMES_BYTES = 16 << 20
MAX_NODE_RULES = 256  # tolerations and node affinity requirements, each of which is put to every node
UNSEEN = Reason("unseen", "node(s) were not yet known to Berth")

T = TypeVar("T")
_ANY_NODE = Constraints(tolerations=(Toleration(operator="Exists"),), has_preferences=True)
_BEFORE, _BETWEEN = b'{"Pod":', b',"Nodes":null,"NodeNames":'
_NAMES_IN_REPLY = len(b'{"NodeNames":')


class MetaPod(Shape):
    uid: str = field(default="", name="UID")


class Victims(Shape, omit_defaults=False):
    pods: tuple[MetaPod, ...] | None = field(default=None, name="Pods")
    violations: int | None = field(default=0, name="NumPDBViolations")


class _WholeVictims(Shape, forbid_unknown_fields=True):
    pods: tuple[AnyObject, ...] | None = field(default=None, name="Pods")
    violations: int | None = field(default=0, name="NumPDBViolations")


_WHOLE_VICTIMS = dict[str, _WholeVictims | None]
_META_VICTIMS = dict[str, Victims | None]


_decode_fields = bounded(dict[str, Raw], 1)
_decode_names = bounded(list[str], 1)
_decode_items = bounded(list[Raw], 1)
_decode_whole_victims = bounded(_WHOLE_VICTIMS, 3)
_decode_pod = bounded(PodObject)
_decode_object = decoder(AnyObject)


@dataclass(slots=True)
class Call:
    """A filter or prioritize call."""

    pod: Pod
    names: Raw | list[str]
    whole_nodes: list[Raw] | None

    def offer(self, ledger: Ledger) -> Offer:
        try:
            if isinstance(self.names, Raw):
                offer = Offer.from_json(ledger, self.names)
                if offer is not None:
                    return offer
                self.names = _decode_names(self.names)
            return Offer.of(ledger, self.names)
        except ValueError as error:
            raise InputError(f"NodeNames: {error}") from None

    def filtered(self, offer: Offer, most_reasons: int = -1) -> bytes:
        return filter_result(offer, UNSEEN, self.whole_nodes, most_reasons)

    def unfiltered(self) -> bytes:
        if self.whole_nodes is None:
            nodes = b'"NodeNames":' + encode(self.names)
        else:
            nodes = b'"Nodes":{"items":%b}' % encode(self.whole_nodes)
        return b'{%b,"FailedNodes":{},"FailedAndUnresolvableNodes":{}}' % nodes


class CallReader:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._last: tuple[bytes, Pod] | None = None  # prioritize sends the pod that filter just did

    def read_call(self, body: bytes) -> tuple[Call, Offer]:
        # Cut where kube-scheduler puts the seam, which spares a pass over every name. If both parts
        # can be read, the cut was right.
        if (seam := _seam(body)) and len(body) <= MAX_NAMES_BYTES:
            names = Raw(memoryview(body)[seam + len(_BETWEEN) : body.rindex(b"}")])
            with suppress(ValueError):
                if (offer := Offer.from_json(self._ledger, names)) is not None:
                    return Call(self._read_pod(body[len(_BEFORE) : seam]), names, None), offer
        call = self._read_any_call(body)
        return call, call.offer(self._ledger)

    def _read_any_call(self, body: bytes) -> Call:
        fields = _at("the body", _fields, body)
        pod, names, nodes = self._pod(fields), fields.get("nodenames"), fields.get("nodes")
        if nodes is not None and (names is None or names == Raw(b"[]")):
            items = _at("Nodes.items", _decode_items, _at("Nodes", _fields, nodes).get("items", b"[]"))
            if items or names is None:
                return Call(pod, _at("Nodes.items", partial(_node_names, items), nodes), items)
        if names is None:
            raise InputError("the call has neither NodeNames nor Nodes")
        if len(names) > MAX_NAMES_BYTES:
            raise InputError(f"NodeNames: larger than {MAX_NAMES_BYTES >> 20} MiB")
        return Call(pod, names, None)

    def read_preemption(self, body: bytes) -> tuple[Pod, dict[str, Victims]]:
        fields = _at("the body", _fields, body)
        pod, victims = self._pod(fields), {}
        if raw := fields.get("nodenametovictims"):
            for node, whole in _at("NodeNameToVictims", _whole_victims, raw).items():
                pods = tuple(MetaPod(each.metadata.uid or "") for each in (whole and whole.pods) or ())
                victims[node] = Victims(pods, (whole and whole.violations) or 0)
        if raw := fields.get("nodenametometavictims"):
            for node, meta in _at("NodeNameToMetaVictims", loosely(_META_VICTIMS), raw).items():
                victims[node] = Victims((meta and meta.pods) or (), (meta and meta.violations) or 0)
        _at("the victims", _few_names, victims)
        return pod, victims

    def _pod(self, fields: Mapping[str, Raw]) -> Pod:
        if "pod" not in fields:
            raise InputError("the call has no Pod")
        return self._read_pod(bytes(fields["pod"]))

    def _read_pod(self, raw: bytes) -> Pod:
        if len(raw) > MAX_POD_BYTES:
            raise InputError(f"Pod: larger than {MAX_POD_BYTES >> 20} MiB")
        if self._last is None or self._last[0] != raw:
            self._last = raw, _few_rules(reduce_pod(_at("Pod", _pod_object, raw)))
        return self._last[1]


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


def _at(place: str, read: Callable[[Any], T], raw: object) -> T:
    try:
        return read(raw)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _fields(raw: Json) -> dict[str, Raw]:
    """By lower-case key, as Go reads keys in any letter case, and without the nulls."""
    return {
        key.lower(): value
        for key, value in _decode_fields(raw).items()
        if len(value) != 4 or value != Raw(b"null")
    }


def _pod_object(raw: bytes) -> PodObject:
    pod = _decode_pod(raw)
    # A stored pod is spelled as the API server spells it. Any other takes the slow way.
    if not (pod.metadata and pod.metadata.resource_version and pod.spec and pod.spec.containers):
        pod = loosely(PodObject)(raw)
    if pod.metadata is None and pod.spec is None:
        raise InputError("has neither metadata nor a spec")
    return pod


def _few_rules(pod: Pod) -> Pod:
    rules = len(pod.constraints.tolerations)
    for term in pod.constraints.node_terms or ():
        rules += max(1, len(term.match_expressions or ()) + len(term.match_fields or ()))
    # kube-scheduler has applied them, and Berth needs them only to narrow and to search beyond an offer.
    return pod if rules <= MAX_NODE_RULES else replace(pod, constraints=_ANY_NODE)


def _few_names(names: Collection[str]) -> None:
    if len(names) > MAX_NODES:
        raise InputError(f"more than {MAX_NODES} nodes")
    if sum(map(len, names)) > MAX_NAMES_BYTES:
        raise InputError(f"the nodes' names are larger than {MAX_NAMES_BYTES >> 20} MiB")


def _node_names(items: list[Raw], nodes: Raw) -> list[str]:
    names = [_decode_object(item).metadata.name or "" for item in items]
    _few_names(names)
    if not all(names):
        few_values(nodes)
        names = [loosely(AnyObject)(item).metadata.name or "" for item in items]
        _few_names(names)
    if not all(names):
        raise InputError("a node has no name")
    return names


def _whole_victims(raw: Raw) -> dict[str, _WholeVictims | None]:
    # Whole pods have too many values for the slow way, so first try them as kube-scheduler spells them.
    with suppress(InputError):
        victims = _decode_whole_victims(raw)
        if all(pod.metadata.uid for each in victims.values() if each for pod in each.pods or ()):
            return victims
    return loosely(_WHOLE_VICTIMS)(raw)
