"""What admission adds to a DaemonSet's pods, carried over to a template that has no pod yet."""

from collections.abc import Mapping
from typing import NamedTuple

from extender_core.footprint import Footprint


class InjectedSize(NamedTuple):
    uid: str  # This is the DaemonSet's UID.
    template: Footprint | None  # None if Berth never saw the template that the pods were made from
    size: Footprint  # This is the size of those pods, after admission.

    def applied_to(self, template: Footprint) -> Footprint:
        old = self.template
        requests = _carried_over(template.requests, self.size.requests, old and old.requests)
        limits = _carried_over(template.limits, self.size.limits, old and old.limits)
        added_ports = [port for port in self.size.ports if old and port not in (*old.ports, *template.ports)]
        return Footprint(requests, limits, (*template.ports, *added_ports))


def _carried_over(
    new: Mapping[str, int], admitted: Mapping[str, int], old: Mapping[str, int] | None
) -> dict[str, int]:
    amounts = dict(new)
    for name, amount in admitted.items():
        if old is not None and name in old:
            # Admission added to the template's amount, as it does when it injects a sidecar.
            amounts[name] = new.get(name, 0) + max(0, amount - old[name])
        else:
            # Admission filled in a default, as a LimitRange does. A value in the new template replaces it.
            amounts.setdefault(name, amount)
    return {name: amount for name, amount in amounts.items() if amount or name in new}
