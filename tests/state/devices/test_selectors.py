import subprocess
import sys

import orjson
import pytest

from extender.model.devices import read_slice
from extender.state.devices.pools import Pool
from extender.state.devices.selectors import Selector
from tests.harness.devices import attribute, device, resource_slice

MEMORY = "device.capacity['gpu.nvidia.com'].memory"
ATTRIBUTES = {"model": "NVIDIA H100", "index": 0, "mig": False, "driver": {"version": "580.1.0-rc.2+b7"}}


def devices(*specs):
    return Pool([read_slice(orjson.dumps(resource_slice("n1", list(specs))))], []).devices


def answer(expression):
    selector = Selector(expression)
    return selector.test(devices(device("a", ATTRIBUTES | {"other.io/root": "pci0"}))[0]), selector.unknown


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"{attribute('model')}.lowerAscii().matches('^.*h100$')", True),
        (f"{attribute('index')} == 0 && !{attribute('mig')}", True),
        (f"{attribute('root', 'other.io')}.startsWith('pci')", True),
        ("has(device.attributes['absent.io'].root)", False),
        ("'root' in device.attributes['absent.io']", False),
        ("device.attributes['gpu.nvidia.com'].?absent.orValue(1) == 1", True),
        ("cel.bind(gpu, device.attributes['gpu.nvidia.com'], gpu.index > 0)", False),
        (f"{attribute('absent')} == 1 && false", False),
        (f"{MEMORY}.compareTo(quantity('80Gi')) == 0", True),
        (f"{MEMORY} == quantity('81920Mi')", True),
        (f"{MEMORY}.isGreaterThan(quantity('90G'))", False),
        (f"{MEMORY}.sub(quantity('79Gi')).asInteger() == 1073741824", True),
        (f"{attribute('driver')}.isLessThan(semver('580.1.0'))", True),
        (f"{attribute('driver')}.isLessThan(semver('580.1.0-rc.10'))", True),
        (f"{attribute('driver')}.major() == 580", True),
        (f"device.driver == 'gpu.nvidia.com' && {attribute('driver')}.major() == 580", True),
        (f"['a100', 'h100'].exists(each, {attribute('model')}.lowerAscii().matches(each))", True),
        (f"{attribute('modle')} == 'x'", "no such key: modle"),
        (attribute("index"), "its result is neither true nor false"),
    ],
)
def test_answers(expression, expected):
    assert answer(expression) == (expected, None)


@pytest.mark.parametrize(
    ("expression", "words"),
    [("device.driver ==", "Syntax error"), (f"{MEMORY} == quantity('much')", "'much' is not a quantity")],
)
def test_errors_are_named(expression, words):
    assert words in answer(expression)[0]


def nested_loops(depth):
    return "".join(f"[0,1,2,3,4,5,6,7,8,9].all(x{each}, " for each in range(depth)) + "true" + ")" * depth


@pytest.mark.parametrize("expression", ["url(device.driver).getHost() == ''", nested_loops(9)])
def test_what_cannot_be_evaluated_matches_and_says_why(expression):
    matches, unknown = answer(expression)
    assert matches is True
    assert unknown


@pytest.mark.parametrize(
    "expression",
    [
        "'a'" + f".replace('a', '{'a' * 100}')" * 6 + " != ''",
        nested_loops(3).replace("true", "!device.driver.matches(string(x0) + '((a|b){30}){30}')"),
        "cel.bind(a, 'a', " + f"cel.bind(a, {'+'.join('a' * 20)}, " * 8 + "a != ''" + ")" * 9,
        f"'{'a' * 3000}'.split('').all(each, each.matches('(a|b){{900}}'))",
    ],
    ids=["replace", "regex", "bind", "split"],
)
def test_a_selector_that_could_hold_the_loop_is_never_run(expression):
    assert answer(expression) == (True, "it may take too long")


def test_devices_that_differ_in_what_is_read_do_not_share_an_answer():
    both = devices(device("a", {"index": 0}), device("b", {"index": 1, "more": 1}))
    for expression in (f"{attribute('index')} == 0", "device.attributes['gpu.nvidia.com'].size() == 2"):
        assert list(map(Selector(expression).test, both)) == [True, False]


def test_the_library_is_not_loaded_until_a_device_is_tested():
    code = "import sys, extender.scheduling.evaluator; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
