"""What SIGHUP does to the attempts that are running, and to the code of those that follow."""

import pytest

from harness.sdks import copy_apps
from harness.secrets import SECRETS, write_secrets
from harness.waiting import marks, until, until_marked


@pytest.fixture
def edit(fleet, tmp_path):
    """Has the fleet run a copy of the app, and gives a function that changes that."""
    fleet.apps = copy_apps(tmp_path / "sdk")

    def edit(old, new):
        for app in filter(lambda path: path.is_file(), fleet.apps.iterdir()):
            app.write_text(app.read_text().replace(old, new))

    return edit


def test_a_running_attempt_goes_on_in_the_old_code_and_the_next_has_the_new(fleet, edit, tmp_path):
    worker = fleet.add_worker("--secrets", write_secrets(tmp_path))
    begun, go = tmp_path / "begun", tmp_path / "go"
    # One branch prints and saves while the upgrade goes on, and the other has a step open across it.
    busy = [["step", f"step-{n}", ["series", ["log", f"line {n}"], ["pause", 10]]] for n in range(100)]
    held = ["step", "held", ["series", ["mark", begun], ["gate", go], ["edition"]]]
    after = ["with_secret", "KEY", ["log", "still <$SECRET>"]], ["secret", "KEY"]
    task = fleet.script(["together", held, ["series", *busy]], *after, secrets=["KEY"])
    [old_host] = until_marked(begun)
    edit("first edition", "second edition")
    worker.upgrade()
    assert fleet.script(["edition"]).output() == ["second edition"]

    go.touch()
    [[*_, edition], _], _, secret = task.output()
    assert (edition, secret, task.outcomes()) == ("first edition", SECRETS["KEY"], ["succeeded"])
    assert task.log().splitlines() == [*(f"line {n}" for n in range(100)), "still <***>"]
    assert (task.saved("step-99"), marks(begun)) == ([None, None], [old_host])
    until(lambda: old_host not in worker.family(), "the old host to exit")

    # Whatever stands between the signals and the worker is still there for it.
    worker.terminate()
    assert (worker.wait(), worker.left_behind()) == (0, [])


def test_an_attempt_moves_to_the_new_code_at_its_next_save(fleet, edit, tmp_path):
    worker = fleet.add_worker("--hand-back-at-save")
    begun, go = tmp_path / "begun", tmp_path / "go"
    first = ["step", "first", ["series", ["mark", begun], ["gate", go], ["edition"]]]
    task = fleet.script(first, ["step", "second", ["edition"]])
    until_marked(begun)
    edit("first edition", "second edition")
    worker.upgrade()
    go.touch()
    assert task.output() == [[None, None, "first edition"], "second edition"]
    assert (task.outcomes(), len(marks(begun))) == (["released", "succeeded"], 1)


@pytest.mark.once_per_sdk
def test_code_that_does_not_start_leaves_the_old_running(fleet, edit):
    worker = fleet.add_worker()
    before = fleet.script(["edition"], ["pid"]).output()
    edit("first edition", '" )( "')
    worker.upgrade()
    assert fleet.script(["edition"], ["pid"]).output() == before

    edit('" )( "', "mended edition")
    worker.upgrade()
    assert fleet.script(["edition"]).output() == ["mended edition"]
    worker.kill()
    assert worker.left_behind() == []


@pytest.mark.once_per_sdk
def test_the_old_host_runs_its_hook_and_the_new_kinds_are_offered(fleet, edit):
    worker = fleet.add_worker()
    edit("describe", "portray")
    worker.upgrade()
    assert fleet.submit("portray").output()["attempt"] == 1
    old, new = marks(worker.folder / "startup")
    assert (until_marked(worker.folder / "shutdown"), fleet.script(["pid"]).output()) == ([old], [new])
    assert "describe" not in worker.until_listed()["kinds"]
