"""The plugins that change where and when a pod may run: its namespace's defaults, and its classes."""

from collections.abc import Iterable, Mapping

from extender.model.api_admission import PriorityClass, RuntimeClass
from extender.model.constraints import Toleration
from extender.model.decoding import decoder
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.namespace import Namespace
from extender.model.pod import BUILT_IN_PRIORITIES
from extender.model.resources import to_amounts
from extender.model.units import show_amounts
from extender.workloads.api_admission.draft import Draft

_decode_tolerations = decoder(tuple[Toleration, ...])


def apply_namespace(draft: Draft) -> None:
    """Both plugins are off by default, but nobody writes their annotations in a cluster that lacks them."""
    namespace: Namespace | None = draft.cluster.stores[Kind.NAMESPACE].items.get(draft.namespace)
    if namespace is None or (annotations := namespace.metadata.annotations) is None:
        return
    source = f"namespace {draft.namespace}"
    if text := (annotations.node_selector or annotations.openshift_node_selector or "").strip():
        pairs = [[word.strip() for word in pair.split("=")] for pair in text.split(",")]
        if any(len(pair) != 2 or not pair[0] for pair in pairs):
            draft.refusals.append(f"the node selector of {source}, {text!r}, is not a list of key=value")
        elif added := _add_selector(draft, source, dict(pairs)):
            draft.notes.append(f"Its namespace adds {added}, if the API server runs PodNodeSelector.")
    if annotations.default_tolerations:
        try:
            tolerations = _decode_tolerations(annotations.default_tolerations.encode())
        except InputError as error:
            draft.refusals.append(f"the default tolerations of {source} can't be read: {error}")
            return
        if added := _add_tolerations(draft, tolerations):
            draft.notes.append(
                f"Its namespace adds {added}, if the API server runs PodTolerationRestriction."
            )


def apply_priority(draft: Draft) -> None:
    store, spec = draft.cluster.stores[Kind.PRIORITY_CLASS], draft.spec
    name = spec.priority_class_name
    if name in BUILT_IN_PRIORITIES:
        return
    defaults = (each for each in store.items.values() if each.global_default)
    chosen: PriorityClass | None = (
        store.items.get(name) if name else min(defaults, key=lambda each: each.value, default=None)
    )
    if chosen is None and not store.available:
        if name and spec.priority is None:
            draft.notes.append(f"PriorityClass {name} could not be read, so its priority is taken to be 0.")
    elif chosen is None and name:
        draft.refusals.append(f"there is no PriorityClass {name}")
    else:
        value, policy = (chosen.value, chosen.preemption_policy) if chosen else (0, None)
        policy = policy or "PreemptLowerPriority"
        if spec.priority not in (None, value):
            draft.refusals.append(f"spec.priority is {spec.priority}, but its PriorityClass gives {value}")
        if spec.preemption_policy not in (None, policy):
            draft.refusals.append(
                f"spec.preemptionPolicy differs from {policy}, which its PriorityClass gives"
            )
        if chosen:
            draft.change(priority_class_name=chosen.key, priority=value, preemption_policy=policy)
        if chosen and not name:
            draft.notes.append(f"The default PriorityClass, {chosen.key}, gives it the priority {value}.")


def apply_runtime_class(draft: Draft, name: object) -> None:
    if not name:
        return
    store, source = draft.cluster.stores[Kind.RUNTIME_CLASS], f"RuntimeClass {name}"
    chosen: RuntimeClass | None = store.items.get(str(name))
    if chosen is None:
        if store.available:
            draft.refusals.append(f"there is no {source}")
        elif not draft.spec.overhead:
            draft.notes.append(f"{source} could not be read, so its overhead and node selector are left out.")
        return
    overhead, given = to_amounts(chosen.overhead.pod_fixed), to_amounts(draft.spec.overhead)
    if given and given != overhead:
        draft.refusals.append(f"spec.overhead differs from that of {source}")
    draft.change(overhead=chosen.overhead.pod_fixed)
    added = [
        f"an overhead of {show_amounts(overhead)}" if any(overhead.values()) and not given else "",
        _add_selector(draft, source, chosen.scheduling.node_selector or {}),
        _add_tolerations(draft, chosen.scheduling.tolerations or ()),
    ]
    if any(added):
        draft.notes.append(f"{source} adds {' and '.join(filter(None, added))}.")


def _add_selector(draft: Draft, source: str, selector: Mapping[str, str]) -> str:
    """Returns what was added, in words."""
    own = draft.spec.node_selector or {}
    for key, value in selector.items():
        if own.get(key, value) != value:
            draft.refusals.append(
                f"it selects nodes with {key}={own[key]}, but {source} demands {key}={value}"
            )
    draft.change(node_selector={**selector, **own})
    added = ",".join(f"{key}={value}" for key, value in selector.items() if key not in own)
    return added and f"the node selector {added}"


def _add_tolerations(draft: Draft, tolerations: Iterable[Toleration]) -> str:
    """Returns what was added, in words."""
    own = draft.spec.tolerations or ()
    added = tuple(each for each in tolerations if each not in own)
    draft.change(tolerations=own + added)
    return f"a toleration of {', '.join(each.key or 'every taint' for each in added)}" if added else ""
