"""The compiled ledger and the reference model, given the same random history."""

from extender_core.fit import FreePorts, NodeLimit, fit
from extender_core.footprint import Footprint
from extender_core.ledger import Ledger, Plane
from extender_core.offer import Offer, Reason, Verdict
from extender_core.ports import HostPort
from tests import reference

RESOURCES = ("cpu", "memory", "nvidia.com/gpu", "hugepages-2Mi")
ADDRESSES = ("", "0.0.0.0", "::", "10.0.0.1", "::ffff:10.0.0.1", "10.0.0.2", "fd00::1", "FD00:0::1", "odd")
# The name table keeps 80 bytes inline, and hashes in words of 8.
NAMES = (
    *(f"n{number}" for number in range(8)),
    *("x" * length for length in (7, 8, 9, 79, 80, 81, 253)),
    "y" * 100 + "1",
    "y" * 100 + "2",
    *('a"b', "a\\", "a\\u0062", "tab\t", "nul\0", "del\x7f", "nœud", "😀"),
)


def random_ports(rng, most=3):
    return tuple(
        (rng.choice(ADDRESSES), rng.randint(80, 80 + most), rng.choice(("TCP", "UDP")))
        for _ in range(rng.randint(0, most))
    )


def random_amounts(rng, most):
    return {name: rng.randint(0, most) for name in RESOURCES if rng.random() < 0.6}


def random_pod(rng):
    ports = random_ports(rng, rng.choice((0, 0, 2, 3, 40)))
    requests = random_amounts(rng, 4) | {"pods": 1}
    return reference.Pod(requests, ports, rng.randint(-1, 1), rng.random() < 0.3, f"pod-{rng.randrange(60)}")


def host_ports(ports):
    return tuple(HostPort(*port) for port in ports)


def footprint(pod):
    return Footprint(pod.requests, {}, host_ports(pod.ports))


class Twins:
    def __init__(self):
        self.core, self.model = Ledger(), reference.Ledger()
        self.bound = {}

    def remove(self, uid):
        if uid in self.bound:
            self.core.refund(uid, *self.bound.pop(uid))
        self.core.drop_nomination(uid)

    def present(self):
        return [name for name, node in self.model.nodes.items() if node.allocatable is not None]

    def step(self, rng):
        name, pod, roll = rng.choice(NAMES), random_pod(rng), rng.random()
        if roll < 0.2:
            size = {each: rng.randint(0, 12) for each in (*RESOURCES, "pods") if rng.random() < 0.95}
            self.core.set_node(name, size, size)
            self.model.set_node(name, size)
        elif roll < 0.27:
            self.core.reserved_ports.delete(name)
            self.core.delete_node(name)
            self.model.delete_node(name)
        elif roll < 0.57:
            self.remove(pod.uid)
            self.bound[pod.uid] = name, footprint(pod), pod.daemon
            self.core.charge(pod.uid, *self.bound[pod.uid])
            self.model.charge(name, pod)
        elif roll < 0.67:
            if pod.uid in self.bound:
                self.remove(pod.uid)
            self.core.nominate(pod.uid, name, footprint(pod), pod.priority)
            self.model.nominate(name, pod)
        elif roll < 0.9:
            self.remove(pod.uid)
            self.model.refund(pod.uid)
        elif name in self.present():
            self.core.write(Plane.RESERVED, name, pod.requests)
            self.core.reserved_ports.add(name, self.core.row(name), host_ports(pod.ports))
            self.model.reserve(name, pod.requests, pod.ports)

    def checks(self, pod):
        def room(text, name, amount, *planes):
            planes = (Plane.ALLOCATABLE, Plane.REQUESTED, *planes)
            return NodeLimit(
                Reason("", text), name, amount, *(self.core.column(each, name) for each in planes)
            )

        asked, ports = footprint(pod).requests.items(), host_ports(pod.ports)
        return [
            *(room(f"insufficient {name}", name, amount) for name, amount in asked),
            FreePorts(Reason("", "port taken"), ports, self.core.ports),
            *(room("room reserved", name, amount, Plane.RESERVED) for name, amount in asked),
            FreePorts(Reason("", "port reserved"), ports, self.core.reserved_ports),
        ]

    def fit(self, pod, names):
        offer = Offer.of(self.core, list(names))
        fit(offer, self.checks(pod), pod.priority, pod.uid)
        return offer

    def assert_same_books(self):
        for name, node in self.model.nodes.items():
            assert self.core.read(Plane.REQUESTED, name) == +node.requested
            assert self.core.read(Plane.DAEMON, name) == +node.daemon_requested
            assert {uid for uid, _ in self.core.ports.held(self.core.row(name))} == set(node.ports)
            present = node.allocatable is not None
            assert self.core.available(name) == (self.model.available(name) if present else {})

    def assert_same_fit(self, pod, names):
        """Returns the offer, and the model's verdicts."""
        offer, expected = self.fit(pod, names), self.model.fit(pod, names)
        found = {
            name: "unseen" if verdict == Verdict.UNSEEN else reason and reason.text
            for name, verdict, reason, _ in offer.outcomes()
        }
        assert found == expected
        return offer, expected


def after_history(rng, steps=150):
    twins = Twins()
    for _ in range(steps):
        twins.step(rng)
    return twins
