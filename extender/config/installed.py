"""The policy that an installation has published in the cluster."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.config.policy import Policy, read_policy
from extender.model.configmap import POLICY_KEY, ConfigMap
from extender.model.errors import InputError


class InstalledPolicy(NamedTuple):
    policy: Policy
    config_maps: list[str]


def installed_policy(config_maps: Iterable[ConfigMap]) -> InstalledPolicy | None:
    """Raises InputError if one can't be read or if several disagree, since a guess would mislead."""
    published = sorted((each for each in config_maps if each.publishes_policy), key=lambda each: each.key)
    if not published:
        return None
    policies, names = list(map(_read, published)), [each.key for each in published]
    # The order of queues matters, and equal mappings may differ in it.
    if any((each, list(each.queues)) != (policies[0], list(policies[0].queues)) for each in policies):
        raise InputError(f"ConfigMaps {', '.join(names)} hold different policies")
    return InstalledPolicy(policies[0], names)


def _read(config_map: ConfigMap) -> Policy:
    data, source = config_map.data or {}, f"ConfigMap {config_map.key}"
    # `kubectl create configmap --from-file` names the key after the file.
    text = next(iter(data.values())) if len(data) == 1 else data.get(POLICY_KEY)
    if not isinstance(text, str):
        raise InputError(f"{source}: has no text under the key {POLICY_KEY}")
    return read_policy(text.encode(), source)
