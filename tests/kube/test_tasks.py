import pytest

from extender.kube.tasks import keep_running


async def test_a_job_that_fails_is_logged_and_started_again(caplog):
    outcomes = [KeyError("n1"), ValueError("bad"), None]

    async def job():
        if failure := outcomes.pop(0):
            raise failure

    await keep_running("waking pods", job)

    assert outcomes == []
    assert caplog.messages == ["waking pods failed, and will start again"] * 2


async def test_a_fatal_error_ends_the_job():
    async def job():
        raise PermissionError

    with pytest.raises(PermissionError):
        await keep_running("watching pods", job, fatal=(PermissionError,))
