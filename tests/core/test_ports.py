import random

import pytest

from extender_core.ports import HostPort, HostPorts, parse_address
from tests import reference
from tests.core.twins import host_ports, random_ports


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        (("10.1.1.1", 8080, "TCP"), ("10.1.1.2", 8080, "TCP"), False),
        (("", 53, "TCP"), ("", 53, "UDP"), False),
        (("", 53, ""), ("10.1.1.1", 53, "TCP"), True),
        (("::", 80, "TCP"), ("10.1.1.1", 80, "TCP"), True),
        (("0.0.0.0", 80, "TCP"), ("fd00::1", 80, "TCP"), True),
        (("FD00:0:0::1", 80, "TCP"), ("fd00::1", 80, "TCP"), True),
        (("::ffff:10.1.1.1", 80, "TCP"), ("10.1.1.1", 80, "TCP"), True),
        (("odd", 80, "TCP"), ("odder", 80, "TCP"), False),
    ],
)
def test_ports_clash_by_address_number_and_protocol(one, other, clash):
    assert HostPort(*one).clashes(HostPort(*other)) is HostPort(*other).clashes(HostPort(*one)) is clash


@pytest.mark.parametrize("text", ["localhost", "::1\0", "fe80::1%eth0", "é", "1.2.3", ":" * 500])
def test_what_is_no_address_stays_as_it_is(text):
    assert parse_address(text) == text


@pytest.mark.parametrize("number", [0, -1, 65536, 2**32 + 80])
def test_a_number_out_of_range_is_refused(number):
    with pytest.raises(ValueError, match="between 1 and 65535"):
        HostPort("", number, "TCP")


def test_a_port_with_two_holders_is_held_until_both_go():
    ports, wanted = HostPorts(), (HostPort("", 8080, "TCP"),)
    ports.add("old", 1, wanted)
    ports.add("new", 1, wanted)
    for _ in range(2):
        ports.delete("old")
        assert ports.clash(1, wanted) == ("new", wanted[0])
    ports.delete("new")
    assert ports.clash(1, wanted) is None


@pytest.mark.parametrize("seed", range(5))
def test_checks_equal_the_model(seed):
    rng, core, model = random.Random(seed), HostPorts(), {}
    for _ in range(600):
        holder, row, ports, roll = rng.choice("abcdefgh"), rng.randint(1, 3), random_ports(rng), rng.random()
        taken = [port for at, held in model.values() if at == row for port in held]
        assert bool(core.clash(row, host_ports(ports))) == reference.any_clash(ports, taken)
        assert set(core.held(row)) == {
            (who, port) for who, (at, held) in model.items() if at == row for port in host_ports(held)
        }
        if roll < 0.6:
            core.add(holder, row, host_ports(ports))
            model[holder] = row, ports
        else:
            core.delete(holder)
            model.pop(holder, None)
