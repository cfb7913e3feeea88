"""Each verb, and what a refusal does."""

from decimal import Decimal

import pytest

from harness.waiting import marks, until, until_marked

FAIL_ONCE = ["before_attempt", 2, ["throw", "once"]]


def test_a_step_runs_once_for_all_attempts(shared, tmp_path):
    paid = ["step", "pay", ["series", ["mark", tmp_path / "paid"], ["value", 7]]]
    task = shared.script(paid, FAIL_ONCE, retries=1, backoff="1ms")
    assert task.output() == [[None, 7], None]
    assert (task.outcomes(), len(marks(tmp_path / "paid"))) == (["failed", "succeeded"], 1)


def test_a_step_that_fails_leaves_its_name_free(shared):
    task = shared.script(["catch", ["step", "try", ["throw", "no"]]], ["step", "try", ["value", 2]])
    assert (task.output(), task.saved("try")) == ([{"caught": None}, 2], 2)


def test_steps_nest(shared):
    task = shared.script(["step", "outer", ["series", ["step", "inner", ["value", 1]], ["value", 2]]])
    assert (task.output(), task.saved_names()) == ([[1, 2]], ["inner", "outer"])


def test_each_of_many_open_calls_gets_its_own_reply(shared, tmp_path):
    # The first step cannot end before the last has begun.
    first = ["step", "first", ["gate", tmp_path / "last"]]
    last = ["step", "last", ["mark", tmp_path / "last"]]
    steps = [["step", f"step {n}", ["value", n]] for n in range(300)]
    assert shared.submit("script", ["together", first, *steps, last]).output() == [None, *range(300), None]


def test_a_step_under_way_is_saved_when_another_fails(shared, tmp_path):
    begun, failing = tmp_path / "begun", tmp_path / "failing"
    slow = ["step", "slow", ["series", ["mark", begun], ["gate", failing], ["pause", 200]]]
    fast = ["step", "fast", ["series", ["gate", begun], ["mark", failing], FAIL_ONCE]]
    task = shared.script(["together", slow, fast], retries=1, backoff="1ms")
    task.output()
    assert (task.outcomes(), len(marks(begun))) == (["failed", "succeeded"], 1)


def test_a_name_is_only_text(shared):
    name = 'a "name" \\ with 🙂'
    task = shared.script(
        ["step", name, ["value", 1]], ["save", name + "!", ["value", 2]], ["load", name + "!"]
    )
    assert (task.output(), task.saved_names()) == ([1, None, 2], [name, name + "!"])


def test_a_saved_value_is_replaced(shared):
    saves = [["save", "place", ["value", n]] for n in (1, 2)]
    task = shared.script(["load", "place"], *saves, ["load", "place"])
    assert (task.output(), task.saved("place")) == (["nothing", None, None, 2], 2)


def test_after_sync_the_server_has_what_was_saved(shared, tmp_path):
    synced, go = tmp_path / "synced", tmp_path / "go"
    task = shared.script(["save", "place", ["value", 1]], ["sync"], ["mark", synced], ["gate", go])
    until_marked(synced)
    assert task.saved("place") == 1
    go.touch()
    task.output()


def test_a_sleep_lasts_its_time(shared, tmp_path):
    before, after = tmp_path / "before", tmp_path / "after"
    task = shared.script(["step", "before", ["mark", before]], ["sleep", "nap", 300], ["mark", after])
    task.output()
    # A file's time may lag by a tick of the kernel's clock.
    assert after.stat().st_mtime - before.stat().st_mtime > 0.28


def test_messages_are_taken_in_order_by_topic(shared):
    task = shared.script(*(["receive", f"take {n}", ["a", "b"], None] for n in range(3)))
    for topic, value in ("other", 0), ("b", 1), ("a", 2), ("b", 3):
        task.send(topic, value)
    assert task.output() == [["b", 1], ["a", 2], ["b", 3]]


@pytest.mark.parametrize("timeout", [0, 50])
def test_a_receive_times_out(shared, timeout):
    assert shared.script(["receive", "silence", ["a"], timeout]).output() == [None]


def test_children_are_spawned_once_and_joined_in_order(shared):
    children = [["slow", "script", ["pause", 100]], ["fast", "echo", 2]]
    task = shared.script(["children", children], FAIL_ONCE, ["children", []], retries=1, backoff="1ms")
    assert task.output() == [[None, 2], None, []]
    assert len(shared.server.get(f"/v1/tasks?parent={task.id}")["items"]) == 2


def test_progress_and_events_show_while_it_runs(shared, tmp_path):
    emits = [["emit", ["value", {"token": n}]] for n in range(20)]
    task = shared.script(*emits, ["progress", 0.25, "a quarter 🙂"], ["gate", tmp_path / "go"])
    progress = until(lambda: task.get().get("progress"), "the progress", every=0.05)
    assert progress == {"fraction": Decimal("0.25"), "text": "a quarter 🙂"}
    until(lambda: len(task.events()) == 20, "the events")
    (tmp_path / "go").touch()
    task.output()
    assert task.events() == [{"token": n} for n in range(20)]


REFUSED = {
    "conflict": ["series", ["step", "twice", ["value", 1]], ["step", "twice", ["value", 2]]],
    "invalid": ["save", "", ["value", 1]],
    "too_large": ["emit", ["text", 20_000]],
    "child_failed": ["children", [["child", "script", ["throw", "no"]]]],
}


@pytest.mark.parametrize("code", REFUSED)
def test_a_refusal_can_be_caught_and_is_otherwise_final(shared, code):
    caught, uncaught = shared.script(["catch", REFUSED[code]]), shared.script(REFUSED[code], retries=2)
    assert caught.output() == [{"caught": code}]
    assert uncaught.error()["code"] == code
    assert [outcome for outcome in uncaught.outcomes() if outcome != "released"] == ["failed"]


def test_a_checkpoint_of_files_reaches_the_fresh_folder_of_the_next_attempt(shared):
    first = ["before_attempt", 2, ["save_file", "model", "weights"]]
    task = shared.script(first, FAIL_ONCE, ["load_file", "model"], keep="model", retries=1, backoff="1ms")
    assert (task.output()[-1], task.get()["kept"]["bytes"]) == ("weights", 7)
