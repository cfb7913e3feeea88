import asyncio
from datetime import datetime, timezone
from uuid import uuid4

import handlers as h
import pytest
from support import log_of, until

from leasehold import BadValue, TaskFailed, TaskSpec

pytestmark = pytest.mark.usefixtures("served")


def failure(run):
    with pytest.raises(TaskFailed) as caught:
        run.result()
    return caught.value.task


def test_values_arrive_and_return_with_their_types():
    order = h.Order(uuid4(), datetime.now(timezone.utc), [h.Line(sku="a", count=2)])
    assert h.first_line.submit_sync(order).result() == (order.at, order.lines[0])
    assert h.add.submit_sync(1, b=2).result() == 3


@pytest.mark.parametrize(
    "value", [None, 2**200, -0.1, "a\0b é 🙂 \u2028\n", {"$from": "item"}, ["é" * 500_000]], ids=range(6)
)
def test_json_passes_unchanged(value):
    assert h.echo.submit_sync(value).result() == value


def test_a_bad_argument_is_refused_before_it_is_sent():
    with pytest.raises(BadValue, match=r"the input of add .*`b`: expected an int, got the str 'x'"):
        h.add.submit_sync(1, "x")


def test_a_bad_input_names_its_field_and_is_not_retried(served):
    order = {"id": uuid4(), "at": "2030-01-01T00:00:00Z", "lines": [{"sku": "a", "count": 0}]}
    task = failure(served.client.submit(TaskSpec.handler("first_line", order, retries=2)))
    assert (task.error.code, len(task.attempts)) == ("bad_input", 1)
    assert "`lines[0].count`" in task.error.message


@pytest.mark.parametrize(
    ("how", "code", "words"),
    [
        ("object", "bad_output", "`found[1]`"),
        ("nan", "bad_output", "`found[1]`"),
        ("loop", "bad_output", "contains itself"),
        ("large", "too_large", "limit"),
    ],
)
def test_a_result_that_cannot_be_stored_fails_only_its_task(how, code, words):
    task = failure(h.unstorable.submit_sync(how))
    assert (task.error.code, len(task.attempts)) == (code, 1)
    assert words in task.error.message


def test_an_old_saved_value_that_no_longer_fits_names_its_step():
    task = failure(h.changed.submit_sync())
    assert len(task.attempts) == 2
    assert "step 'line'" in task.error.message and "`count`" in task.error.message


def test_a_failure_shows_the_handlers_traceback():
    with pytest.raises(TaskFailed) as caught:
        h.fail.submit_sync("boom").result()
    assert caught.value.task.error.message == "KeyError: 'boom'"
    assert "raise KeyError(how)" in str(caught.value) and "_host" not in str(caught.value)


@pytest.mark.parametrize(
    ("how", "code", "words"),
    [
        ("exit", "handler_error", "SystemExit: 3"),
        ("thread", "handler_error", "StopIteration"),
        ("cancelled", "handler_error", "CancelledError"),
        ("own", "no_account", "no such account"),
    ],
)
def test_no_exception_ends_the_host(how, code, words):
    task = failure(h.fail.submit_sync(how))
    assert (task.error.code, len(task.attempts)) == (code, 1)
    assert words in task.error.message


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("twice", "step 'same'"),
        ("unannotated", "step 'vague'"),
        ("huge", "save 'huge'"),
        ("child", "no such account"),
    ],
)
def test_what_another_attempt_would_repeat_is_not_retried(how, words):
    task = failure(h.misuse.submit_sync(how))
    assert words in task.error.message and len(task.attempts) == 1


def test_retry_after_spends_no_retry():
    assert h.later.submit_sync().result() == 2


def test_each_attempt_has_its_own_log():
    runs = {
        word: task.submit_sync(word)
        for task, words in ((h.chatter, "ab"), (h.chatter_sync, "cd"))
        for word in words
    }
    until(lambda: all(any(log_of(run, attempt=a.number) for a in run.attempts()) for run in runs.values()))
    for run in runs.values():
        run.send("go")
    for w, run in runs.items():
        run.result()
        assert (
            log_of(run) == f"{w} printed\nINFO handlers: {w} logged\n{w} in a thread\n"
            f"{w} in the executor\n{w} unfinished \0 é"
        )


@pytest.mark.parametrize("task", [h.every_verb, h.every_verb_sync], ids=["async", "def"])
def test_every_verb(task):
    run = task.options(meta={"a": "b"}).submit_sync()
    run.send("y", 7)
    assert run.result() == ["a", True, [10, 11], "silence", ["y", 7], {"a": "b"}]
    assert log_of(run, attempt=1, follow=True).count("paying") == 1
    assert [event.value for event in run.events()] == [{"sku": "a", "count": 1}]


def test_a_wait_suspends_after_the_steps_beside_it_have_ended():
    beside, plain = h.wait_beside_a_step.submit_sync(), h.wait_sync.submit_sync()
    until(lambda: beside.info().suspensions and plain.info().suspensions)
    assert log_of(beside, attempt=1) == "the step has ended\n"
    assert log_of(plain, attempt=1) == "suspended\n"
    beside.send("go", 1)
    plain.send("go", 2)
    assert (beside.result(), plain.result()) == (["slow", 1], 2)
    assert log_of(beside) == "past the wait\n"


def test_a_step_in_flight_is_saved_when_another_fails():
    assert h.fail_beside_a_step.submit_sync().result() == "[1, 1]"


def test_a_wait_that_is_given_up_frees_its_name():
    run = h.give_up_a_wait.submit_sync()
    until(lambda: "gave up" in log_of(run))
    run.send("go", 5)
    assert run.result(20) == 5


@pytest.mark.parametrize(
    ("task", "how"),
    [
        (h.stay_async, "await"),
        (h.stay_async, "step"),
        (h.stay_sync, "sleep"),
        (h.stay_sync, "spin"),
        (h.stay_sync, "log"),
    ],
)
def test_a_cancel_reaches_the_handler(task, how):
    run = task.submit_sync(how)
    until(lambda: "begun" in log_of(run))
    run.cancel()
    until(lambda: run.info().attempts[0].ended_at)
    assert log_of(run).endswith("cleaned up\n")
    assert run.load("checkpoint").value is True


def test_a_timeout_reaches_the_handler():
    run = h.stay_sync.options(timeout=0.5).submit_sync("sleep")
    assert failure(run).error.code == "timed_out"
    until(lambda: "cleaned up" in log_of(run))


def test_a_handler_has_its_workers_server():
    assert h.submit_from_a_handler.submit_sync(1).result() == 2


def test_a_handler_may_fork():
    assert h.fork.submit_sync(3).result(30) == [3, 2, 1]


def test_blocking_handlers_run_side_by_side(tmp_path):
    runs = h.until_exists.submit_batch_sync([tmp_path / "go"] * 40)
    until(lambda: all("begun" in log_of(run) for run in runs))
    (tmp_path / "go").touch()
    assert len({run.result() for run in runs}) == 1


def test_thousands_of_concurrent_calls_get_their_own_answers():
    async def main():
        runs = await asyncio.gather(*(h.add.submit(n) for n in range(1500)))
        return await asyncio.gather(*(run.result() for run in runs))

    assert asyncio.run(main()) == list(range(1, 1501))


def test_a_log_is_followed_through_attempts():
    text = log_of(h.flood.submit_sync(5000), attempt=1, follow=True)
    assert [line for line in text.splitlines() if line.startswith("é")] == [
        f"é {a} {n}" for a in (1, 2) for n in range(5000)
    ]


def test_a_result_is_not_held_back_by_the_next_handler_that_blocks_the_loop(tmp_path):
    runs = h.block_unless_first.submit_batch_sync([tmp_path] * 2)
    try:
        until(lambda: any(run.info().state == "succeeded" for run in runs), 10)
    finally:
        (tmp_path / "go").touch()
    assert [len(run.wait().attempts) for run in runs] == [1, 1]


@pytest.mark.parametrize(
    ("how", "words"), [("fail", "a-17"), ("retry", "Busy"), ("lookup", "ApiError: quota")]
)
def test_an_exception_that_is_hard_to_describe_still_ends_its_attempt(how, words):
    run = h.raise_oddly.submit_sync(how)
    task = run.wait(timeout=10)
    assert task.error.code == "handler_error" and words in task.error.message
    assert "in raise_oddly" in log_of(run)


def test_a_receive_that_was_given_up_takes_no_later_message():
    run = h.give_up_a_wait.submit_sync("second")
    until(lambda: "gave up" in log_of(run))
    run.send("go", 7)
    assert run.result(timeout=20) == 7
    assert [saved.name for saved in run.saved()] == ["second"]
