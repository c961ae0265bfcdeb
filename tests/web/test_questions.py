"""Which questions get a process, and when an answer is used again."""

import os
import signal

import pytest

from extender.web import questions
from extender.web.questions import MOST_AT_ONCE, Answer, Questions

# The test's own process has threads, which a server's has too.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def never_ends(_):
    signal.pause()


def names_its_process(_):
    return Answer(str(os.getpid()))


async def answer_of(question):
    while not question.task.done():
        await question.wait(0.1)
    return question.answer


async def test_an_answer_is_used_again_only_until_the_cluster_changes():
    revision = "1"
    asked = Questions(lambda: (revision, False))
    first = await answer_of(asked.ask("/", names_its_process, is_what_if=False))
    assert await answer_of(asked.ask("/", names_its_process, is_what_if=False)) == first
    revision = "2"
    second = await answer_of(asked.ask("/", names_its_process, is_what_if=False))
    assert len({first.html, second.html, str(os.getpid())}) == 3


async def test_what_ifs_that_were_left_hold_up_no_view_and_give_way_to_a_new_one():
    asked = Questions(lambda: ("1", False))
    left = [asked.ask(f"/{number}", never_ends, is_what_if=True) for number in range(MOST_AT_ONCE)]
    try:
        assert (await answer_of(asked.ask("/", names_its_process, is_what_if=False))).html
        assert not any(each.task.done() for each in left)

        new = asked.ask("/new", names_its_process, is_what_if=True)
        for each in left:
            each.wanted_at -= questions.GIVES_WAY_SECONDS
        assert (await answer_of(new)).html and any(each.cancelled for each in left)
    finally:
        for each in left:
            each.cancel()
            await answer_of(each)
