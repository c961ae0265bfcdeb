"""Gives every third history devices. It has its own dice, so the rest of a history stays as it was."""

import random
from dataclasses import replace

from tests.differential import history as steps
from tests.differential.history import Arrive, Fault, Join, Leave, Work
from tests.harness.admission import REFUSED_PREFIX

FAULTS = [Fault(how, each) for each in steps.DEVICE_WATCHES for how in (steps.CUT, steps.LATE, steps.SILENT)]


def with_devices(history):
    chance = random.Random(f"devices {history.seed}")
    if history.seed % 3:
        return history

    def equip(step):
        if isinstance(step, Join):
            return replace(step, devices=chance.choice([0, 2, 2, 4]))
        # A claim stays allocated if its pod can't be bound, with Berth or without.
        if isinstance(step, Arrive) and not step.pod.name.startswith(REFUSED_PREFIX):
            return Arrive(replace(step.pod, devices=chance.choice([0, 0, *steps.CLAIM_SIZES])))
        return step

    def arrive(name):
        traits = chance.choice(steps.PRIORITIES), chance.random() < 0.35, False
        return Arrive(Work(name, 250, 250, *traits, devices=chance.choice(steps.CLAIM_SIZES)))

    # At the end a node joins and devices change hands, while Berth's view of them is spoiled.
    ending = (
        (chance.choice(FAULTS), Join("gpu", 4000, False, False, devices=2), arrive("g1"), arrive("g2")),
        (chance.choice(FAULTS), Leave("g1"), arrive("g3"), arrive("g4")),
    )
    return replace(history, rounds=(*(tuple(map(equip, taken)) for taken in history.rounds), *ending))
