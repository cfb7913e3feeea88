"""Suspension, and what goes on around a wait."""

import pytest

from harness.waiting import marks, until_marked

DAY = 86_400_000
APPROVAL = ["receive", "approval", ["go"], None]


def outlast_a_suspension(fleet):
    """Returns when a wait that begins now has been suspended. So an earlier one has had its time too."""
    witness = fleet.script(["sleep", "long", DAY])
    witness.until_suspended()
    witness.cancel()


def test_a_handler_that_catches_errors_does_not_run_on_past_a_wait(shared, tmp_path):
    waits = {
        "receiving": APPROVAL,
        "sleeping": ["sleep", "long", DAY],
        "children": ["children", [["child", "script", ["gate", tmp_path / "go"]]]],
    }
    tasks = {
        reason: shared.script(["catch", wait], ["mark", tmp_path / reason], stop_grace="5m")
        for reason, wait in waits.items()
    }
    for reason, task in tasks.items():
        task.until_suspended()
        attempt = task.ended_attempt()
        assert (attempt["outcome"], attempt["error"]["code"]) == ("released", "suspended")
        assert task.get("/why")["reason"] == reason

    tasks["receiving"].send("go", 1)
    tasks["sleeping"].cancel()
    (tmp_path / "go").touch()
    assert tasks["receiving"].output() == [["go", 1], None]
    assert tasks["children"].output() == [[None], None]
    runs_past = {reason: len(marks(tmp_path / reason)) for reason in waits}
    assert runs_past == {"receiving": 1, "sleeping": 0, "children": 1}


def test_a_step_beside_or_around_a_wait_is_not_cut_short(shared, tmp_path):
    begun, go = tmp_path / "begun", tmp_path / "go"
    step = ["step", "slow", ["series", ["mark", begun], ["gate", go], ["value", 7]]]
    task = shared.submit("script", ["together", APPROVAL, step], stop_grace="5m")
    inside = shared.submit("script", ["step", "asks", ["together", APPROVAL, ["mark", tmp_path / "asking"]]])
    until_marked(begun)
    until_marked(tmp_path / "asking")
    outlast_a_suspension(shared)
    assert task.outcomes() == inside.outcomes() == [None]
    inside.send("go", 2)
    assert inside.output() == [["go", 2], None]

    go.touch()
    task.until_suspended()
    assert task.saved("slow") == [None, None, 7]
    task.send("go", 1)
    assert (task.output(), len(marks(begun))) == ([["go", 1], [None, None, 7]], 1)


@pytest.mark.once_per_sdk
def test_a_wait_that_is_given_up_does_not_suspend_and_frees_its_name(shared, tmp_path):
    gave_up, go = tmp_path / "gave-up", tmp_path / "go"
    waits = ["together", ["give_up", 100, ["sleep", "long", DAY]], ["give_up", 100, APPROVAL]]
    task = shared.script(waits, ["mark", gave_up], ["gate", go], APPROVAL)
    until_marked(gave_up)
    outlast_a_suspension(shared)
    task.send("go", 1)
    go.touch()
    assert (task.output()[-1], task.outcomes()) == (["go", 1], ["succeeded"])


@pytest.mark.once_per_sdk
def test_a_receive_that_is_given_up_leaves_later_messages(shared, tmp_path):
    gave_up, go = tmp_path / "gave-up", tmp_path / "go"
    # The worker has read the withdrawal by the time that it answers a later call.
    give_up = ["series", ["give_up", 100, APPROVAL], ["sync"], ["mark", gave_up]]
    task = shared.script(give_up, ["gate", go], ["receive", "another name", ["go"], 1000])
    until_marked(gave_up)
    task.send("go", 1)
    go.touch()
    assert task.output()[-1] == ["go", 1]
