"""The policy and the scheduler's configuration that an installation has published in the cluster.

A team can give a ConfigMap in its own namespace any name and any label, so only the namespace is evidence.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from extender.config.policy import Policy, read_policy
from extender.config.profile import SchedulerConfig
from extender.config.scheduler import read_scheduler_config
from extender.config.validation import show
from extender.model.configmap import POLICY_KEY, POLICY_LABEL, SCHEDULER_CONFIG_KEY, ConfigMap
from extender.model.errors import InputError

NAMESPACE_VARIABLE = "BERTH_NAMESPACE"
TRUSTED_NAMESPACES = ("kube-system", "berth-system")
# An installation in any other namespace names its ConfigMap under this key, from a trusted one.
REFERENCE_KEY = "configMap"
_MOST_NAMED = 3


class Installation(NamedTuple):
    config_maps: dict[str, ConfigMap]
    ignored: list[str]

    def policy(self) -> Policy:
        policies = list(map(_read, self.config_maps.values()))
        # The order of queues matters, and equal mappings may differ in it.
        if any((each, list(each.queues)) != (policies[0], list(policies[0].queues)) for each in policies):
            raise InputError(f"ConfigMaps {', '.join(self.config_maps)} hold different policies")
        return policies[0]

    def scheduler_config(self) -> SchedulerConfig | None:
        """Each release of the chart has its own scheduler, so their profiles add up."""
        configs = [
            read_scheduler_config(str(text).encode(), f"ConfigMap {name}: {SCHEDULER_CONFIG_KEY}")
            for name, each in self.config_maps.items()
            if (text := (each.data or {}).get(SCHEDULER_CONFIG_KEY))
        ]
        profiles = {name: profile for each in configs for name, profile in each.profiles.items()}
        if any(profiles[name] != profile for each in configs for name, profile in each.profiles.items()):
            raise InputError(f"ConfigMaps {', '.join(self.config_maps)} differ about a scheduler's profile")
        return replace(configs[0], profiles=profiles) if configs else None

    def describe(self) -> str:
        used = f"Using the installed policy, from ConfigMap {' and '.join(self.config_maps)}."
        return f"{used} Ignoring {_some(self.ignored)}: not the installation's." if self.ignored else used


def find_installation(config_maps: Iterable[ConfigMap], namespace: str | None) -> Installation | None:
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
    ignored = sorted(labelled.keys() - published - set(names))
    return Installation({name: labelled[name] for name in names}, ignored)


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
