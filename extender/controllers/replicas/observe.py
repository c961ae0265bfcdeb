"""Reads where a preference stands in one member from that member's caches."""

from dataclasses import replace
from datetime import datetime

from extender.config.preference import SchedulingPreference
from extender.controllers.replicas.decide import entry_for
from extender.controllers.replicas.member import WORKLOADS, Link, Member
from extender.controllers.replicas.records import MemberState, Presence
from extender.controllers.replicas.room import Measurement, learn_limit, usable_room, without_outdated
from extender.controllers.replicas.workload import template_digest


def observe(
    member: Member,
    preference: SchedulingPreference,
    measured: Measurement | None,
    recorded: Presence | None,
    now: datetime,
) -> Presence | None:
    """Returns None if the preference does not involve the member. A member that is down is not measured."""
    if measured and member.link and not member.outage:
        return _from_caches(member.link, member.name, preference, measured, recorded or Presence(), now)
    if recorded is None and entry_for(preference, member.name) is None:
        return None
    recorded = recorded or Presence()
    if member.outage:
        return replace(recorded, state=MemberState.UNREACHABLE, message=member.outage, ready=0)
    # Until the member has synced or timed out, it is assumed to be as the last leader recorded it.
    if recorded.state.takes_replicas or recorded.state is MemberState.UNKNOWN_MEMBER:
        return replace(recorded, state=MemberState.SYNCING, message="")
    return recorded


def _from_caches(
    link: Link,
    name: str,
    preference: SchedulingPreference,
    measured: Measurement,
    recorded: Presence,
    now: datetime,
) -> Presence | None:
    kind, key = preference.target_kind, preference.key
    workload = link.workload(kind, key)
    wanted = entry_for(preference, name) is not None
    if not wanted and not (workload and workload.ours):
        return None
    if workload and not workload.ours:
        return Presence(MemberState.NAME_CLASH, f"{kind} {key} exists, and Berth did not create it")
    if not link.has_namespace(preference.namespace):
        return Presence(MemberState.NAMESPACE_MISSING, f"there is no namespace {preference.namespace}")
    for other_kind in WORKLOADS.keys() - {kind}:
        if (other := link.workload(other_kind, key)) and other.ours:
            message = f"an earlier preference left {other_kind} {key}; delete it to make way for a {kind}"
            return Presence(MemberState.KIND_MISMATCH, message, other.replicas, other.ready)

    presence = Presence()
    if workload:
        current = workload.digest == template_digest(preference)
        presence = Presence(replicas=workload.replicas, ready=workload.ready, current=current)
        measured = without_outdated(measured, workload)
    # A limit that was learned from an earlier template does not apply to a new one.
    limit = learn_limit(recorded.limit, measured, now) if wanted and presence.current else None
    return replace(presence, capacity=usable_room(measured, limit, workload) if wanted else None, limit=limit)
