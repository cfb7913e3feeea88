"""A host's start, its crash, and the end of its worker."""

import shlex

import pytest

from harness.waiting import marks, until_marked

pytestmark = pytest.mark.once_per_sdk


def test_the_worker_serves_the_apps_kinds_and_queues(fleet):
    listed = fleet.launch().until_listed()
    assert sorted(listed["kinds"]) == ["describe", "echo", "script", "typed"]
    assert (sorted(listed["queues"]), listed["commands"]) == (["default", "orders"], False)


def test_hooks_run_once_in_each_process_around_its_attempts(fleet, tmp_path):
    worker = fleet.add_worker("--processes", "2")
    hosts = sorted(marks(worker.folder / "startup"))
    assert len(hosts) == len(set(hosts)) == 2
    tasks = [fleet.script(["mark", tmp_path / "begun"], ["gate", tmp_path / "go"]) for _ in hosts]
    assert sorted(until_marked(tmp_path / "begun", 2)) == hosts

    worker.drain()
    assert marks(worker.folder / "shutdown") == []
    (tmp_path / "go").touch()
    assert worker.wait() == 0
    assert [task.outcomes() for task in tasks] == [["succeeded"]] * 2
    assert sorted(marks(worker.folder / "startup")) == sorted(marks(worker.folder / "shutdown")) == hosts


def test_a_failure_at_start_up_stops_the_worker_and_spends_no_task(fleet, tmp_path):
    (tmp_path / "no-startup").touch()
    task = fleet.submit("echo")
    worker = fleet.launch("--queue", fleet.queue, folder=tmp_path)
    assert worker.wait() == 1 and "the model is missing" in worker.output()
    assert (task.outcomes(), worker.left_behind()) == ([], [])


def test_a_crash_loses_the_hosts_attempts_and_it_is_replaced(fleet, tmp_path):
    worker = fleet.add_worker()
    neighbour = fleet.script(["mark", tmp_path / "begun"], ["gate", tmp_path / "go"])
    until_marked(tmp_path / "begun")
    task = fleet.script(["before_attempt", 2, ["crash", 3, "last words\n"]], ["pid"])
    [_, host] = task.output()
    (tmp_path / "go").touch()
    neighbour.output()

    for each in task, neighbour:
        error = each.ended_attempt()["error"]
        assert (each.outcomes(), error["code"]) == (["lost", "succeeded"], "worker_fault")
        assert "last words" in error["message"]
    assert marks(worker.folder / "startup") == [marks(tmp_path / "begun")[0], host]


def test_a_handlers_child_does_not_inherit_the_socket(shared, tmp_path):
    listing = tmp_path / "descriptors"
    shared.script(["shell", f"ls -l /proc/self/fd/ >{shlex.quote(str(listing))} 2>&1"]).output()
    assert " 1 -> " in listing.read_text() and "socket:" not in listing.read_text()


def test_a_killed_worker_leaves_no_process(fleet, tmp_path):
    worker = fleet.add_worker()
    # A host that is blocked cannot end by itself.
    task = fleet.script(["shell", "sleep 300 &"], ["block", tmp_path / "begun", tmp_path / "never"])
    [host] = until_marked(tmp_path / "begun")
    assert host in worker.family()
    worker.kill()
    assert (worker.left_behind(), task.ended_attempt()["outcome"]) == ([], "lost")
