"""Admission that changes or refuses what kube-scheduler and the controllers write."""

import pytest

from tests.harness.client import HttpError
from tests.harness.waiting import wait_until

REFUSED_PREFIX = "refused-"
_MESSAGE = "this pod may not be bound"
_REFUSAL = f"""
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{name: refuse-bindings}}
spec:
  matchConstraints:
    resourceRules:
      - {{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}}
  validations:
    - expression: "!request.name.startsWith('{REFUSED_PREFIX}')"
      message: {_MESSAGE}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: refuse-bindings}}
spec: {{policyName: refuse-bindings, validationActions: [Deny]}}
"""


def refuse_bindings(plane):
    """From now on, the API server refuses to bind any pod whose name starts with REFUSED_PREFIX."""
    if plane.minor_version < 30:
        pytest.skip("ValidatingAdmissionPolicy needs Kubernetes 1.30")
    plane.api.apply(_REFUSAL)

    def in_force():
        with pytest.raises(HttpError) as error:
            plane.api.bind(f"{REFUSED_PREFIX}probe", "nowhere")
        return _MESSAGE in str(error.value)

    wait_until(in_force, what="the admission policy to take effect")


def limit_range(namespace, **default_request):
    return {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "defaults", "namespace": namespace},
        "spec": {"limits": [{"type": "Container", "defaultRequest": default_request}]},
    }
