"""An `exclusive` attempt lasts as long as its code does, so that the next one cannot overlap it."""

import pytest

from harness.waiting import until_marked

DAY = 86_400_000
APPROVAL = ["receive", "approval", ["go"], None]


def test_a_handler_that_only_waits_is_suspended_and_not_killed(shared):
    waits = [
        APPROVAL,
        ["catch", APPROVAL],
        ["together", APPROVAL, ["step", "beside", ["pause", 1]], ["pause", 1]],
        ["together", APPROVAL, ["receive", "second", ["go"], None]],
    ]
    # With so long a grace, a host that held an attempt back would fail this before any kill.
    tasks = [shared.script(wait, exclusive=True, stop_grace="5m") for wait in waits]
    for task in tasks:
        task.until_suspended()
        task.send("go", 1)
    # Any other may be final by now, and would refuse a message.
    tasks[-1].send("go", 2)
    for task in tasks:
        task.output()
        assert task.ended_attempt()["error"]["code"] == "suspended"


@pytest.mark.once_per_sdk
def test_a_wait_that_could_be_given_up_later_is_not_taken_for_running_code(shared):
    task = shared.script(["give_up", DAY, APPROVAL], exclusive=True, stop_grace="5m")
    task.until_suspended()
    task.cancel()


def test_a_suspension_waits_for_the_code_beside_the_wait(shared, tmp_path):
    told, go = tmp_path / "told", tmp_path / "go"
    beside = ["series", ["linger", told, go], ["log", "ended"]]
    task = shared.script(["together", APPROVAL, beside], exclusive=True, stop_grace="5m")
    until_marked(told)
    # By the end of another task, a host that did not wait has said that this one has stopped.
    shared.submit("echo").output()
    assert task.outcomes() == [None]
    go.touch()
    task.until_suspended()
    assert task.log() == "ended\n"
    task.cancel()


def test_a_hand_back_waits_for_the_code_beside_the_save(fleet, tmp_path):
    worker = fleet.add_worker("--hand-back-at-save")
    begun, save, told, go = (tmp_path / name for name in ("begun", "save", "told", "go"))
    saving = ["series", ["mark", begun], ["gate", save], ["save", "place", ["value", 1]]]
    beside = ["series", ["linger", told, go], ["log", "ended"]]
    task = fleet.script(["together", saving, beside], exclusive=True, stop_grace="5m")
    until_marked(begun)
    worker.drain()
    save.touch()
    until_marked(told)
    assert task.outcomes() == [None]
    go.touch()
    assert (worker.wait(), task.log(), task.outcomes()) == (0, "ended\n", ["released"])


def test_code_that_outlasts_a_suspension_is_killed_before_the_attempt_ends(fleet, tmp_path):
    worker = fleet.add_worker()
    beside = ["series", ["mark", tmp_path / "begun"], ["linger", tmp_path / "told", tmp_path / "never"]]
    task = fleet.script(["together", APPROVAL, beside], exclusive=True, stop_grace="1s")
    [host] = until_marked(tmp_path / "begun")
    task.until_suspended()
    assert host not in worker.family() and "was killed" in task.log()
