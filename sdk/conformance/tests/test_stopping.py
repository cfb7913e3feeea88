"""Cancels and timeouts. A long `stop_grace` shows that it is the host that ends an attempt, and no kill."""

import pytest

from harness.waiting import marks, until, until_marked

CHECKPOINT = ["series", ["save", "checkpoint", ["value", 7]], ["emit", ["value", "stopping"]]]


@pytest.mark.parametrize("place", [[], ["step", "slow"]], ids=["outside a step", "in a step"])
def test_a_cancel_interrupts_the_handler_which_may_still_save(shared, tmp_path, place):
    work = ["on_stop", ["series", ["mark", tmp_path / "begun"], ["gate", tmp_path / "never"]], CHECKPOINT]
    task = shared.script([*place, work] if place else work, stop_grace="5m", retries=2)
    until_marked(tmp_path / "begun")
    task.cancel()
    assert (task.ended_attempt()["outcome"], task.final()["state"]) == ("cancelled", "cancelled")
    assert (task.saved_names(), task.events()) == (["checkpoint"], ["stopping"])


def test_a_handler_that_catches_errors_does_not_run_on_past_a_cancelled_wait(shared, tmp_path):
    wait = ["together", ["receive", "approval", ["go"], None], ["mark", tmp_path / "begun"]]
    task = shared.script(["catch", wait], ["mark", tmp_path / "past"], stop_grace="5m")
    until_marked(tmp_path / "begun")
    task.cancel()
    task.ended_attempt()
    assert (task.final()["state"], marks(tmp_path / "past")) == ("cancelled", [])


def test_a_wait_that_begins_after_a_cancel_is_no_error_to_catch(shared, tmp_path):
    work = ["series", ["mark", tmp_path / "begun"], ["gate", tmp_path / "never"]]
    late = ["series", ["catch", ["receive", "approval", ["go"], None]], ["mark", tmp_path / "past"]]
    task = shared.script(["on_stop", work, late], stop_grace="5m")
    until_marked(tmp_path / "begun")
    task.cancel()
    assert (task.ended_attempt()["outcome"], marks(tmp_path / "past")) == ("cancelled", [])


def test_a_timeout_interrupts_the_handler_and_the_retry_has_its_checkpoint(shared, tmp_path):
    stuck = ["before_attempt", 2, ["on_stop", ["gate", tmp_path / "never"], CHECKPOINT]]
    task = shared.script(
        stuck, ["load", "checkpoint"], timeout="1s", stop_grace="5m", retries=5, backoff="1ms"
    )
    assert (task.output(), task.outcomes()[0]) == ([None, 7], "timed_out")


@pytest.mark.parametrize(
    ("cause", "how"), [("cancelled", "ignores"), ("timed_out", "ignores"), ("cancelled", "blocks")]
)
def test_a_handler_that_does_not_stop_is_killed_and_its_neighbour_spends_nothing(fleet, tmp_path, cause, how):
    fleet.add_worker()
    begun, stuck, go = tmp_path / "begun", tmp_path / "stuck", tmp_path / "go"
    paid = ["step", "pay", ["mark", tmp_path / "paid"]]
    neighbour = fleet.script(paid, ["mark", begun], ["gate", go], retries=0, lost_retries=1)
    until_marked(begun)

    actions = (
        [["mark", stuck], ["ignore_stop"]] if how == "ignores" else [["block", stuck, tmp_path / "never"]]
    )
    task = fleet.script(*actions, stop_grace="1s", timeout="1s" if cause == "timed_out" else None)
    until_marked(stuck)
    if cause == "cancelled":
        task.cancel()
    assert task.ended_attempt()["outcome"] == cause

    killed, replacement = until_marked(begun, 2)
    assert killed != replacement
    until(lambda: killed not in fleet.workers[0].family(), "the host to end")
    go.touch()
    neighbour.output()
    assert (neighbour.outcomes(), len(marks(tmp_path / "paid"))) == (["released", "succeeded"], 1)


def test_a_handler_that_has_ended_does_not_time_out_behind_one_that_blocks(fleet, tmp_path):
    quick = [fleet.script(["log", "done"], timeout="1m") for _ in range(5)]
    blocker = fleet.script(["block", tmp_path / "begun", tmp_path / "go"])
    # The worker gets them all at once.
    fleet.add_worker()
    until_marked(tmp_path / "begun")
    assert [(task.output(), task.outcomes()) for task in quick] == [([None], ["succeeded"])] * 5
    (tmp_path / "go").touch()
    blocker.output()


def test_a_suspended_handler_that_does_not_end_is_killed_though_its_host_has_other_work(fleet, tmp_path):
    fleet.add_worker()
    begun = tmp_path / "begun"
    neighbour = fleet.script(["mark", begun], ["gate", tmp_path / "go"])
    until_marked(begun)
    fleet.script(["never_end", ["receive", "approval", ["go"], None]], stop_grace="1s")
    killed, replacement = until_marked(begun, 2)
    (tmp_path / "go").touch()
    neighbour.output()
    assert (killed != replacement, neighbour.outcomes()) == (True, ["released", "succeeded"])


def test_idle_timeout_fails_only_a_handler_that_gives_no_sign(shared, tmp_path):
    def lively(sign):
        return shared.script(*(["series", sign(n), ["pause", 100]] for n in range(20)), idle_timeout="1s")

    silent = shared.script(["on_stop", ["gate", tmp_path / "never"], ["log", "told"]], idle_timeout="1s")
    others = [
        lively(lambda n: ["progress", n / 20, ""]),
        lively(lambda n: ["log", "alive"]),
        lively(lambda n: ["save", "count", ["value", n]]),
    ]
    assert (silent.error()["code"], silent.log().splitlines()[0]) == ("idle_timeout", "told")
    assert [(task.final()["state"], len(task.outcomes())) for task in others] == [("succeeded", 1)] * 3
