import handlers as h
import pytest

from leasehold import Error, Job, Schedule, TaskSpec


@pytest.fixture
def client(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").write_text(str(tmp_path))
    return h.app.sync_client


def test_files_go_with_a_task_and_come_back(client, tmp_path):
    task = h.shout.options(files="in", keep="out", cache=True)
    first = task.submit_sync()
    first.result()
    assert [(entry.path, entry.size) for entry in first.kept_files()] == [("out", len(str(tmp_path)))]
    [again] = client.submit_batch([task.spec()])
    assert (again.wait().cached, again.info().kept) == (True, first.info().kept)
    again.get_files("got")
    assert (tmp_path / "got/out").read_text() == str(tmp_path).upper()


def test_jobs_and_schedules_send_their_files_too(client, tmp_path):
    tree = client.send_files("in", folder=tmp_path)
    job = Job("files", defaults={"files": "in"})
    job.task("shout", h.shout.options(keep="out"))
    for work in [job, {"tasks": {"shout": {"kind": h.shout.kind, "files": [tree, "i*"], "keep": "out"}}}]:
        run = client.submit_job(work)
        assert run.wait().state == "succeeded"
        run.get_files(run.id)
        assert (tmp_path / run.id / "shout/out").exists()
    schedule = client.set_schedule("files", Schedule(h.shout.options(files="in").spec(), every="100d"))
    assert schedule.task["files"] == [tree]
    client.remove_schedule("files")


def test_what_is_missing_is_named(client):
    with pytest.raises(Error, match=r'^files\[0\]: there is no "gone"'):
        client.submit(TaskSpec.command("true", files=["gone"]))
    run = h.shout.submit_sync()
    assert "the task has no folder" in run.wait().error.message
    with pytest.raises(Error, match="has kept no files"):
        run.get_files()
