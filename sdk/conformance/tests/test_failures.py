"""Retries, permanent failure, and trying again later."""

from harness.task import instant


def test_an_error_is_retried_until_an_attempt_succeeds(shared):
    task = shared.script(["before_attempt", 3, ["throw", "not yet"]], retries=5, backoff="1ms")
    task.output()
    assert task.outcomes() == ["failed", "failed", "succeeded"]


def test_the_last_error_is_the_tasks_and_is_in_the_log(shared):
    message = 'no "luck" 🙂'
    task = shared.script(["throw", message], retries=1, backoff="1ms")
    error = task.error()
    assert (error["code"], task.outcomes()) == ("handler_error", ["failed", "failed"])
    assert message in error["message"] and message in task.log(2)


def test_a_permanent_failure_has_its_own_code_and_no_retry(shared):
    task = shared.script(["fail", "no_account", "there is no such account"], retries=2)
    assert task.error() == {"code": "no_account", "message": "there is no such account"}
    assert task.outcomes() == ["failed"]


def test_no_code_or_message_spoils_the_frame(shared):
    task = shared.script(["fail", 'a"\n\0\\', "first\n\0" + "🙂" * 100_000], retries=2)
    assert task.error()["message"].startswith("first")
    assert task.outcomes() == ["failed"]


def test_trying_again_later_spends_no_retry(shared):
    task = shared.script(["before_attempt", 3, ["retry_after", 1, "too many requests"]], retries=0)
    task.output()
    assert task.outcomes() == ["released", "released", "succeeded"]
    error = task.ended_attempt()["error"]
    assert error["code"] == "retry_after" and "too many requests" in error["message"]


def test_trying_again_later_keeps_to_its_time(shared):
    task = shared.script(["retry_after", 3_600_000, "come back in an hour"])
    ended = instant(task.ended_attempt()["ended_at"])
    assert task.get("/why")["reason"] == "backoff"
    assert abs((instant(task.get()["not_before"]) - ended).total_seconds() - 3600) < 60
    task.cancel()
