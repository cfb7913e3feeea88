"""A handler gets the secrets that its task asks for, and they show nowhere else."""

import pytest

from harness.secrets import SECRETS, TELLTALE, write_secrets
from harness.waiting import until, until_marked


def test_it_reads_those_that_it_has_asked_for(shared):
    task = shared.script(*(["secret", name] for name in SECRETS), secrets=list(SECRETS))
    assert task.output() == list(SECRETS.values())


@pytest.mark.parametrize(("asked", "name"), [([], "KEY"), (["ODD"], "KEY"), (["KEY"], "constructor")])
def test_any_other_fails_the_task_with_no_retry(shared, asked, name):
    task = shared.script(["secret", name], secrets=asked, retries=1)
    error = task.error()
    assert (error["code"], task.outcomes()) == ("invalid", ["failed"])
    assert name in error["message"] and "`secrets`" in error["message"]


def test_neither_the_context_nor_the_environment_shows_them(shared):
    # An output is not masked.
    task = shared.script(["inspect"], ["secret", "KEY"], ["inspect"], secrets=["KEY"])
    before, secret, after = task.output()
    assert task.id in before and "CONFORMANCE_FAMILY" in before
    assert [text.count(secret) for text in (before, after)] == [0, 0]


def test_what_it_prints_is_masked(shared):
    prints = [["with_secret", name, ["log", f"{name} is <$SECRET>"]] for name in SECRETS]
    task = shared.script(*prints, ["step", "step", prints[0]], secrets=list(SECRETS))
    assert task.log().splitlines() == [f"{name} is <***>" for name in [*SECRETS, "KEY"]]


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize("ending", [["throw"], ["fail", "denied"], ["retry_after", 1]], ids=lambda it: it[0])
def test_what_it_raises_is_masked(shared, name, ending):
    raising = ["with_secret", name, [*ending, "no entry for <$SECRET>"]]
    task = shared.script(["before_attempt", 2, raising], secrets=[name])
    assert "no entry for <***" in task.ended_attempt()["error"]["message"]
    assert TELLTALE not in task.log() + str(task.final())


def test_its_progress_is_masked(shared, tmp_path):
    report = ["with_secret", "KEY", ["progress", 0.5, "trying <$SECRET>"]]
    task = shared.script(report, ["gate", tmp_path / "go"], secrets=["KEY"])
    assert until(lambda: task.get().get("progress"), "the progress")["text"] == "trying <***>"
    (tmp_path / "go").touch()
    task.output()


@pytest.mark.once_per_sdk
def test_a_hosts_last_words_are_masked_for_all_its_attempts(fleet, tmp_path):
    worker = fleet.add_worker("--secrets", write_secrets(tmp_path))
    neighbour = fleet.script(["mark", tmp_path / "begun"], ["gate", tmp_path / "never"], lost_retries=0)
    until_marked(tmp_path / "begun")
    crash = ["with_secret", "KEY", ["crash", 3, "choked on <$SECRET>\n"]]
    for task in fleet.script(crash, secrets=["KEY"], lost_retries=0), neighbour:
        assert "choked on <***>" in task.error()["message"]
        assert TELLTALE not in task.log() + str(task.final()) + worker.output()
