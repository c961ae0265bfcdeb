"""Builds a preference's status, which users read and which the next leader starts from."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from extender.config.preference import SchedulingPreference
from extender.controllers.replicas.decide import Counts, entry_for
from extender.controllers.replicas.records import Limit, MemberState, Presence
from extender.kube.errors import one_line
from extender.model.units import timestamp

Json = dict[str, Any]
LONGEST_MESSAGE = 2048


def recorded_presence(resource: Json) -> dict[str, Presence]:
    return {
        entry["name"]: Presence(
            state=MemberState(entry["state"]),
            message=entry.get("message", ""),
            replicas=entry["replicas"],
            ready=entry["readyReplicas"],
            limit=_read_limit(entry.get("limit")),
            generation=entry.get("generation", 0),
        )
        for entry in resource.get("status", {}).get("clusters", ())
    }


def build_status(
    resource: Json,
    preference: SchedulingPreference,
    members: Mapping[str, Presence],
    desired: Counts,
    now: datetime,
) -> Json:
    running = [m for m in members.values() if m.state.takes_replicas or m.state is MemberState.KIND_MISMATCH]
    ready = sum(member.ready for member in running)
    total = preference.total
    faults = [(name, member) for name, member in sorted(members.items()) if member.state.is_fault]
    causes = "; ".join(f"{name}: {member.message}" for name, member in faults)
    conditions = {
        "Placed": _placed(preference, members, desired),
        "Ready": (ready >= total, "Ready" if ready >= total else "NotReady", f"{ready} of {total} are ready"),
        "Degraded": (bool(faults), faults[0][1].state.value if faults else "NoFaults", causes),
    }
    return {
        "observedGeneration": resource["metadata"]["generation"],
        "replicas": sum(member.replicas for member in running),
        "readyReplicas": ready,
        "placement": " ".join(f"{name}={count}" for name, count in sorted(desired.items()) if count),
        "clusters": [_entry(name, member, desired.get(name, 0)) for name, member in sorted(members.items())],
        "conditions": [_condition(resource, kind, *verdict, now) for kind, verdict in conditions.items()],
    }


def invalid_status(resource: Json, cause: str, now: datetime) -> Json:
    """Reports an invalid spec. The members' entries are kept, since the next valid spec starts from them."""
    conditions = [
        _condition(resource, kind, is_true, "InvalidSpec", cause, now)
        for kind, is_true in (("Placed", False), ("Ready", False), ("Degraded", True))
    ]
    changes = {"observedGeneration": resource["metadata"]["generation"], "conditions": conditions}
    return {**resource.get("status", {}), **changes}


def _placed(
    preference: SchedulingPreference, members: Mapping[str, Presence], desired: Counts
) -> tuple[bool, str, str]:
    behind = [
        name
        for name, count in sorted(desired.items())
        if members[name].replicas != count or not members[name].current or not entry_for(preference, name)
    ]
    planned = sum(desired.values())
    if planned < preference.total:
        message = f"the usable members' weights and maximums allow {planned} of {preference.total}"
        return False, "Unplaceable", message
    if behind:
        return False, "Moving", f"not yet as planned: {', '.join(behind)}"
    capacities = {name: member.capacity for name, member in members.items() if member.capacity is not None}
    short = [name for name, count in sorted(desired.items()) if count > capacities.get(name, count)]
    if short:
        return True, "OverCapacity", f"some replicas wait for room in: {', '.join(short)}"
    return True, "Placed", "every member is as planned"


def _entry(name: str, member: Presence, desired: int) -> Json:
    entry: Json = {
        "name": name,
        "state": member.state.value,
        "desiredReplicas": desired,
        "replicas": member.replicas,
        "readyReplicas": member.ready,
    }
    if member.message:
        entry["message"] = one_line(member.message, LONGEST_MESSAGE)
    if member.generation:
        entry["generation"] = member.generation
    if member.limit:
        entry["limit"] = {
            "replicas": member.limit.replicas,
            "until": timestamp(member.limit.until.timestamp()),
        }
    return entry


def _read_limit(limit: Json | None) -> Limit | None:
    return Limit(limit["replicas"], datetime.fromisoformat(limit["until"])) if limit else None


def _condition(resource: Json, kind: str, is_true: bool, reason: str, message: str, now: datetime) -> Json:
    earlier = resource.get("status", {}).get("conditions", ())
    since = (c["lastTransitionTime"] for c in earlier if (c["type"], c["status"]) == (kind, str(is_true)))
    return {
        "type": kind,
        "status": str(is_true),
        "reason": reason,
        "message": one_line(message, LONGEST_MESSAGE),
        "observedGeneration": resource["metadata"]["generation"],
        "lastTransitionTime": next(since, timestamp(now.timestamp())),
    }
