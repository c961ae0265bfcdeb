import ast
import random
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

from tests.fuzz.fuzzers import FUZZERS


@pytest.mark.parametrize("fuzzer", FUZZERS)
def test_a_short_run_finds_no_fault_and_reaches_both_outcomes(fuzzer):
    cases = 300 if fuzzer.__name__.endswith("calls") else 1500
    outcomes = Counter(islice(fuzzer(random.Random(1)), cases))
    assert len(outcomes) == 2
    assert min(outcomes.values()) > cases / 50


def nodes_in(files):
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


def test_the_fuzzers_name_every_class_and_function_of_the_core():
    here = Path(__file__).parent
    stubs, uses = (
        nodes_in((here.parents[1] / "fastcore/extender_core").glob("*.pyi")),
        nodes_in(here.glob("*.py")),
    )
    declared = {node.name for node in stubs if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    used = {node.id for node in uses if isinstance(node, ast.Name)}
    used |= {node.attr for node in uses if isinstance(node, ast.Attribute)}
    assert len(declared) > 50
    assert {name for name in declared - used if not name.startswith("_")} == set()
