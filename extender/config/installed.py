"""The policy that an installation has published in the cluster.

A team can give a ConfigMap in its own namespace any name and any label, so only the namespace is evidence.
"""

from collections.abc import Iterable
from typing import NamedTuple

from extender.config.policy import Policy, read_policy
from extender.config.validation import show
from extender.model.configmap import POLICY_KEY, POLICY_LABEL, ConfigMap
from extender.model.errors import InputError

NAMESPACE_VARIABLE = "BERTH_NAMESPACE"
TRUSTED_NAMESPACES = ("kube-system", "berth-system")
# An installation in any other namespace names its ConfigMap under this key, from a trusted one.
REFERENCE_KEY = "configMap"
_MOST_NAMED = 3


class InstalledPolicy(NamedTuple):
    policy: Policy
    config_maps: list[str]
    ignored: list[str]

    def describe(self) -> str:
        used = f"Using the installed policy, from ConfigMap {' and '.join(self.config_maps)}."
        return f"{used} Ignoring {_some(self.ignored)}: not the installation's." if self.ignored else used


def installed_policy(config_maps: Iterable[ConfigMap], namespace: str | None) -> InstalledPolicy | None:
    """Raises InputError if there is any doubt. `namespace` is the installation's, if the user gave it."""
    labelled = {each.key: each for each in config_maps if each.publishes_policy}
    trusted = (namespace,) if namespace else TRUSTED_NAMESPACES
    published = {key for key, each in labelled.items() if each.metadata.namespace in trusted}
    if not published:
        if namespace:
            raise InputError(f"{NAMESPACE_VARIABLE}: no ConfigMap in {show(namespace)} has {POLICY_LABEL}")
        if labelled:
            raise InputError(
                f"can't tell whether ConfigMap {_some(sorted(labelled))} is the installation's policy, since "
                f"it is outside {' and '.join(trusted)} (if it is, upgrade the chart or set "
                f"{NAMESPACE_VARIABLE}; if not, remove its label {POLICY_LABEL})"
            )
        return None
    names = sorted({_resolve(key, labelled) for key in sorted(published)})
    policies = [_read(labelled[name]) for name in names]
    # The order of queues matters, and equal mappings may differ in it.
    if any((each, list(each.queues)) != (policies[0], list(policies[0].queues)) for each in policies):
        raise InputError(f"ConfigMaps {', '.join(names)} hold different policies")
    return InstalledPolicy(policies[0], names, sorted(labelled.keys() - published - set(names)))


def _resolve(key: str, labelled: dict[str, ConfigMap]) -> str:
    data = labelled[key].data or {}
    target = data[REFERENCE_KEY] if data.keys() == {REFERENCE_KEY} else key
    if not isinstance(target, str) or target not in labelled:
        raise InputError(f"ConfigMap {key}: names {show(target)}, which is missing or lacks {POLICY_LABEL}")
    return target


def _read(config_map: ConfigMap) -> Policy:
    data, source = config_map.data or {}, f"ConfigMap {config_map.key}"
    # `kubectl create configmap --from-file` names the key after the file.
    text = next(iter(data.values())) if len(data) == 1 else data.get(POLICY_KEY)
    if not isinstance(text, str):
        raise InputError(f"{source}: has no text under the key {POLICY_KEY}")
    return read_policy(text.encode(), source)


def _some(names: list[str]) -> str:
    others = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {others} more" if others > 0 else "")
