"""What a drain does to the attempts that are running."""

from harness.waiting import marks, until_marked


def test_a_drain_finishes_what_runs_and_takes_no_more(fleet, tmp_path):
    worker = fleet.add_worker()
    running = fleet.script(
        ["mark", tmp_path / "begun"], ["gate", tmp_path / "go"], ["step", "late", ["value", 1]]
    )
    until_marked(tmp_path / "begun")
    worker.drain()
    late = fleet.submit("echo")
    (tmp_path / "go").touch()
    assert (worker.wait(), worker.left_behind()) == (0, [])
    assert (running.output()[-1], running.outcomes(), late.outcomes()) == (1, ["succeeded"], [])


def test_a_drain_that_times_out_interrupts_and_hands_back(fleet, tmp_path):
    worker = fleet.add_worker("--drain-timeout", "100ms")
    work = ["series", ["mark", tmp_path / "begun"], ["gate", tmp_path / "never"]]
    task = fleet.script(["on_stop", work, ["save", "checkpoint", ["value", 7]]], stop_grace="5m")
    until_marked(tmp_path / "begun")
    worker.terminate()
    assert worker.wait() == 0
    assert (task.outcomes(), task.saved("checkpoint")) == (["released"], 7)


def test_a_drain_hands_back_at_the_next_save_and_repeats_nothing(fleet, tmp_path):
    worker = fleet.add_worker("--hand-back-at-save")
    begun, go, later = tmp_path / "begun", tmp_path / "go", tmp_path / "later"
    work = ["series", ["mark", begun], ["gate", go]]
    saves = [
        ["step", "first", work],
        # The inner step is no place to hand back, since the outer one would be repeated.
        ["step", "first", ["series", work, ["step", "inner", ["value", 1]]]],
        ["before_attempt", 2, ["save", "first", work]],
    ]
    rest = ["catch", ["step", "second", ["value", 2]]], ["mark", later]
    tasks = [fleet.script(["catch", save], *rest, stop_grace="5m") for save in saves]
    until_marked(begun, len(tasks))
    worker.drain()
    go.touch()
    assert (worker.wait(), marks(later)) == (0, [])
    assert [task.saved_names() for task in tasks] == [["first"], ["inner", "first"], ["first"]]

    fleet.add_worker()
    for task in tasks:
        assert (task.output()[1], task.outcomes()) == (2, ["released", "succeeded"])
    assert len(marks(begun)) == len(marks(later)) == len(tasks)
