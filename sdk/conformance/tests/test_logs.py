"""What a handler prints is the log of its own attempt."""

from harness.waiting import until, until_marked


def test_each_of_many_attempts_at_once_has_its_own_log(shared, tmp_path):
    begun, go = tmp_path / "begun", tmp_path / "go"

    def chatter(n):
        in_step = ["step", "step", ["series", ["pause", 1], ["log", f"{n} in a step"]]]
        in_branch = ["together", ["series", ["pause", 1], ["log", f"{n} in a branch"]], ["sync"]]
        return [
            ["log", f"{n} first"],
            ["mark", begun],
            ["gate", go],
            in_step,
            in_branch,
            ["log", f"{n} last"],
        ]

    tasks = [shared.script(*chatter(n)) for n in range(50)]
    until_marked(begun, len(tasks))
    go.touch()
    for n, task in enumerate(tasks):
        assert task.log() == f"{n} first\n{n} in a step\n{n} in a branch\n{n} last\n"


def test_a_retry_has_a_log_of_its_own(shared):
    first = ["before_attempt", 2, ["series", ["log", "only at first"], ["throw", "once"]]]
    task = shared.script(first, ["log", "only then"], retries=1, backoff="1ms")
    assert task.log(1).startswith("only at first\n") and "only then" not in task.log(1)
    assert task.log(2) == "only then\n"


def test_a_long_log_is_whole_when_the_attempt_ends(shared):
    lines = [f"{n} \0 {'🙂' * 50}" for n in range(3000)]
    assert shared.script(*(["log", line] for line in lines)).log().split("\n") == [*lines, ""]


def test_a_log_can_be_read_while_the_attempt_runs(shared, tmp_path):
    task = shared.script(["log", "under way"], ["mark", tmp_path / "begun"], ["gate", tmp_path / "go"])
    until_marked(tmp_path / "begun")
    until(lambda: shared.server.request("GET", f"/v1/tasks/{task.id}/logs") == b"under way\n", "the line")
    (tmp_path / "go").touch()
    task.output()
