"""The shipped roles let each controller watch the kinds that it asks for."""

from pathlib import Path

import pytest
import yaml

from extender.controllers.reclaim.controller import KINDS as RECLAIM_KINDS
from extender.kube.feed import resource_of
from extender.model.kinds import ALWAYS, ANSWER_KINDS, GANG_KINDS
from extender.scheduling.registry import RULE_KINDS

ROLES = Path(__file__).parents[2] / "deploy" / "control"


@pytest.mark.parametrize(
    ("file", "kinds"),
    [
        ("host.yaml", ALWAYS),
        ("gates.yaml", (*RULE_KINDS, *GANG_KINDS)),
        ("reclaim.yaml", RECLAIM_KINDS),
        ("make-room.yaml", (*ALWAYS, *ANSWER_KINDS, *GANG_KINDS)),
    ],
)
def test_a_role_covers_what_its_controller_watches(file, kinds):
    rules = [
        rule for each in yaml.safe_load_all((ROLES / file).read_text()) for rule in each.get("rules", ())
    ]
    watchable = {
        (group, resource)
        for rule in rules
        if {"list", "watch"} <= set(rule["verbs"])
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
    assert {(each.group, each.plural) for each in map(resource_of, kinds)} - watchable == set()
