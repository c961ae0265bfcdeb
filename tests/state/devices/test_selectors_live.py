"""What the real API server and kube-scheduler make of selectors, those with mistakes included."""

import pytest

from extender.state.devices.selector_validation import possible_refusal
from tests.harness import HttpError, wait_until
from tests.harness.devices import attribute, claim, device, device_class, exactly, from_claims, resource_slice
from tests.harness.objects import node, pod
from tests.state.devices.test_selectors import ATTRIBUTES, MEMORY, answer

MODEL, INDEX, MIG, VERSION = map(attribute, ("model", "index", "mig", "driver"))
SELECTORS = [
    f"{VERSION} == '580.1.0'",
    f"!({VERSION} == '580.1.0')",
    f"{VERSION} != '580.1.0'",
    f"'580.1.0' == {VERSION} || true",
    f"{VERSION} in ['580.1.0']",
    f"{VERSION} == semver('580.1.0-rc.2')",
    f"{VERSION}.compareTo(semver('580.0.0')) > 0",
    f"{VERSION}.isGreaterThan(semver('v1.2', true))",
    f"{VERSION}.isGreaterThan(semver('1.2'))",
    f"{VERSION}.isGreaterThan(semver('1.2.0-01'))",
    f"{VERSION}.isGreaterThan(quantity('1'))",
    f"{VERSION}.startsWith('580')",
    f"{VERSION} > '1'",
    f"has({VERSION}.semver)",
    f"{MEMORY} == '80Gi'",
    f"{MEMORY} != '40Gi'",
    f"{MEMORY} != 0",
    f"{MEMORY} >= quantity('40Gi')",
    f"{MEMORY}.compareTo('40Gi') > 0",
    f"{MEMORY}.isGreaterThan(quantity('40GB'))",
    f"{MEMORY}.isGreaterThan(quantity(' 40Gi'))",
    f"{MEMORY}.isGreaterThan(quantity('1e3'))",
    f"{MEMORY}.add(1).isGreaterThan({MEMORY})",
    f"{MEMORY}.asApproximateFloat() > 8e10",
    "quantity('1n') == quantity('2n')",
    "quantity('1.5').isInteger()",
    "quantity('1000m').isInteger()",
    f"{INDEX} == '0'",
    f"{INDEX} != '0'",
    f"{INDEX} == 0.0",
    f"{INDEX} < 0.5",
    f"{INDEX} in [0, 1]",
    f"1 / {INDEX} == 1",
    f"{MIG} == 'false'",
    f"{MIG} != 'true'",
    f"{MIG} ? false : true",
    f"{MODEL}.contains('H100') && {MODEL}.split(' ')[0] == 'NVIDIA'",
    f"{MODEL}.matches('(?i)h100')",
    f"{MODEL}.matches('(?!A100)')",
    f"{MODEL}.substring(50) == ''",
    f"{MODEL}.replace(' ', '').replace('-', '').lowerAscii() == 'nvidiah100'",
    f"int({MODEL}) > 0",
    f"['A100', 'H100'].exists(each, {MODEL}.endsWith(each))",
    "device.driver != 1",
    "device.name != 'x'",
    "!has(device.name)",
    "device['driver'] != ''",
    "device.attributes.model != 'x'",
    "device.attributes['gpu.nvidia.com/model'] != 'x'",
    "'absent.io' in device.attributes",
    "has(device.attributes.absent)",
    "'absent.io' in device.attributes && device.attributes['absent.io'].root == 1",
    "cel.bind(gpu, device.attributes['gpu.nvidia.com'], gpu.driver == '580.1.0')",
    f"has({VERSION}) && {VERSION} == '580.1.0'",
    f"{VERSION} == '580.1.0' || true",
    "device.attributes.size() == 2",
    "device.attributes.exists(domain, domain == 'absent.io')",
    "device.attributes[?'absent.io'].hasValue()",
    "device.attributes['absent.io'].size() == 0",
    "device.attributes[device.driver].index == 0",
]


def test_no_selector_gets_another_answer_than_kube_schedulers(plane, api):
    if plane.minor_version < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")
    attributes = ATTRIBUTES | {"other.io/root": "pci0"}
    devices = [device(f"gpu-{number}", attributes) for number in range(len(SELECTORS))]
    api.create_all([device_class(), node("a"), resource_slice("a", devices)])
    truths = dict.fromkeys(SELECTORS, "invalid")
    for number, selector in enumerate(SELECTORS):
        try:
            api.create(claim(f"s{number}", exactly(1, selector)))
        except HttpError as error:
            assert error.status == 422, error
        else:
            api.create(pod(f"s{number}", resourceClaims=from_claims(f"s{number}")))
    plane.start_scheduler(qps=500)
    wait_until(lambda: all(each["status"].get("conditions") for each in api.list("pods")), what="each pod")
    for each in api.list("pods"):
        has_failed = "CEL runtime error" in each["status"]["conditions"][0].get("message", "")
        truths[SELECTORS[int(each["metadata"]["name"][1:])]] = (
            "error" if has_failed else "nodeName" in each["spec"]
        )

    wrong = {}
    for selector, truth in truths.items():
        said, unknown = answer(selector)
        is_right = isinstance(said, str) if isinstance(truth, str) else said is truth
        if not (is_right or unknown):
            wrong[selector] = said, truth
    assert not wrong
    assert sum(bool(answer(each)[1]) for each in SELECTORS) <= 18, "more are left unchecked than before"
    assert {True, False, "error", "invalid"} == set(truths.values())


OPTIONAL = attribute("?model")
REFUSED = [
    f"{MODEL} in ['a', 1]",
    f"{INDEX} in [0, 1.0]",
    f"{MODEL} in ['a', null]",
    f"{MODEL} in ['a', {VERSION}]",
    f"{MODEL} in {{'a': 1, 'b': 'x'}}",
    f"{MODEL} in {{'a': 1, 2: 1}}",
    f"['a'].exists(each, {MODEL} in [each, 1])",
    f"true || {MODEL}.matches('*a')",
    f"true || {MODEL}.matches(r'(?!a)')",
    "true || duration('1x') > duration('1s')",
    "true || '%d'.format(['a']) != ''",
    f"true || {MEMORY}.compareTo(semver('1.0.0')) > 0",
    f"!has({MEMORY}.value)",
    f"{MEMORY}.size() > 0",
    f"{MEMORY} != quantity('40Gi')",
    f"quantity('40Gi') != {MEMORY}",
    f"{MODEL}.reverse() != ''",
    f"true || {attribute('`a-b`')} == 1",
    f"{OPTIONAL}.orValue('').matches('a')",
    f"{OPTIONAL}.orValue('').lowerAscii() == 'a'",
    f"{OPTIONAL}.orValue('') == {OPTIONAL}.orValue('a')",
    f"{OPTIONAL}.optMap(each, each.contains('a')).orValue(false)",
    f"{OPTIONAL} == optional.of('a')",
    f"{OPTIONAL} != optional.none()",
    f"{MODEL}.split(' ')[0].contains('a')",
    f"{MODEL}.split(' ').exists(each, each != '' && each.matches('a'))",
    f"type({MODEL}) == string",
    "dyn(true)",
    "device.driver",
    f"device.driver != '{'é' * 6000}'",
]
ACCEPTED = [
    MIG,
    f"{MODEL} in ['a, 1]', \"b\", device.driver,] // or ['a', 1]",
    f"{INDEX} in [-1, 0x2, true ? 3 : 4]",
    f"{MODEL} in [{MODEL}, {VERSION}]",
    f"{MODEL} in {{'a': 1, 'b': 2}}",
    f"{MODEL}.lowerAscii().matches(r'^.*h\\d+$')",
    f"{MODEL}.split(' ')[0] == 'a'",
    f"{OPTIONAL}.orValue('') == 'a' && {MODEL}.contains('a')",
    f"{OPTIONAL}.orValue('').startsWith('a')",
    f"{MEMORY} in [quantity('80Gi'), quantity('40Gi')]",
    f"{MEMORY}.compareTo(quantity('40Gi')) != 0",
    f"{MEMORY} == quantity('40Gi')",
    f"{VERSION}.isGreaterThan(semver('1.2.0')) && {VERSION} != semver('2.0.0')",
    f"['a', 'b'].exists(each, {MODEL}.matches(each))",
    "cel.bind(gpu, device.attributes['gpu.nvidia.com'], gpu.model.contains('a'))",
]


def test_what_the_api_server_refuses_is_foreseen(plane, api):
    if plane.minor_version < 34:
        pytest.skip("Dynamic Resource Allocation is stable from Kubernetes 1.34")

    def is_refused(selector):
        try:
            api.create(claim("tried", exactly(1, selector)), dryRun="All")
        except HttpError as error:
            assert error.status == 422, error
            return True
        return False

    refused = list(filter(is_refused, [*REFUSED, *ACCEPTED, *SELECTORS]))
    assert [each for each in refused if not possible_refusal(each)] == []
    assert [each for each in ACCEPTED if each in refused or possible_refusal(each)] == []
    if plane.minor_version == 34:  # Later versions may estimate cost in other ways.
        assert [each for each in REFUSED if each not in refused] == []
