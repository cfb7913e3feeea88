import signal
import sys

import pytest
from support import EXAMPLES, free_port, processes_in, python, running, until

HELLO = (EXAMPLES / "hello.py").read_text()
TASKS = HELLO.partition("if __name__")[0]
STAYING = HELLO + "    import sys, time; sys.stdout.flush(); time.sleep(60)\n"


def run_script(folder, text, **variables):
    (folder / "script.py").write_text(text)
    return python("script.py", cwd=folder, **variables)


def test_with_nothing_listening_a_script_serves_itself_and_says_so_once(tmp_path):
    default = f"import leasehold._client.settings as s; s.DEFAULT_SERVER = 'http://127.0.0.1:{free_port()}'\n"
    ended = run_script(tmp_path, default + HELLO + "    greet.submit_sync('again')\n", LEASEHOLD_SERVER="")
    assert ended.stdout == "Hello, world!\n" and ended.returncode == 0
    assert ended.stderr.count("\n") == 1 and "local store" in ended.stderr
    assert processes_in(tmp_path) == []


def test_a_server_at_the_default_address_is_used(tmp_path, leasehold_server):
    default = f"import leasehold._client.settings as s; s.DEFAULT_SERVER = '{leasehold_server.url}'\n"
    ended = run_script(tmp_path, default + TASKS + "greet.submit_sync('a')", LEASEHOLD_SERVER="")
    assert ended.stderr == "" and leasehold_server.client.stats().tasks.ready == 1


@pytest.mark.parametrize("decoy", ["", "# __main__\n"])
def test_a_script_without_a_guard_gets_an_error(tmp_path, decoy):
    ended = run_script(tmp_path, decoy + TASKS + "greet.submit_sync('a').result()")
    assert ended.returncode == 1 and 'if __name__ == "__main__"' in ended.stderr.splitlines()[-1]
    assert processes_in(tmp_path) == []


def test_a_script_that_only_submits_needs_no_guard_and_is_told_what_cannot_run(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    text = "from tasks import greet\nprint(greet.submit_sync('a').result())\n"
    ended = run_script(tmp_path, text + "greet.options(queue='gpu').submit_sync('a').result()")
    assert ended.stdout == "Hello, a!\n" and "cannot run in the local store" in ended.stderr


def test_it_has_the_secrets_that_the_variable_names_and_is_told_of_any_other(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "KEY").write_text("sesame\n")
    (tmp_path / "tasks.py").write_text(TASKS + "@app.task\ndef key(ctx): return ctx.secret('KEY')\n")
    text = "from tasks import key\nfor name in 'KEY', 'OTHER':\n"
    text += "    print(key.options(secrets=[name]).submit_sync().result())"
    ended = run_script(tmp_path, text, LEASEHOLD_SECRETS="kept")
    assert ended.stdout == "sesame\n" and "OTHER" in ended.stderr.splitlines()[-1]


def test_a_second_program_joins_and_takes_over_when_the_first_is_killed(tmp_path):
    (tmp_path / "first.py").write_text(STAYING)
    (tmp_path / "second.py").write_text(
        HELLO
        + "    import os, sys; os.kill(int(sys.argv[1]), 9)\n"
        + "    print(greet.options(delay=1).submit_sync('b').result())"
    )
    with running(sys.executable, "first.py", cwd=tmp_path) as first:
        assert first.stdout.readline() == "Hello, world!\n"
        stranger = run_script(tmp_path, HELLO.replace("greet", "wave"))
        assert "has no handler for 'wave'" in stranger.stderr
        second = python("second.py", first.pid, cwd=tmp_path)
        assert second.stdout == "Hello, world!\nHello, b!\n", second.stderr
    until(lambda: not processes_in(tmp_path))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_is_left(tmp_path, number):
    (tmp_path / "script.py").write_text(
        "import signal; signal.signal(2, signal.default_int_handler)\n" + STAYING
    )
    with running(sys.executable, "script.py", cwd=tmp_path) as script:
        assert script.stdout.readline() == "Hello, world!\n" and len(processes_in(tmp_path)) > 2
        script.send_signal(number)
        until(lambda: not processes_in(tmp_path))


@pytest.mark.parametrize("setting", ["", ", filename='own.log'"])
def test_logging_that_is_set_up_reaches_the_log_once_from_a_package(tmp_path, setting):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "__init__.py").write_text("import leasehold\napp = leasehold.App()")
    (tmp_path / "shop" / "run.py").write_text(f"""
import logging
from . import app
logging.basicConfig(level="DEBUG"{setting})

@app.task
def speak():
    logging.debug("a detail")

if __name__ == "__main__":
    print("".join(speak.submit_sync().logs(follow=True)))
""")
    ended = python("-m", "shop.run", cwd=tmp_path)
    assert ended.stdout.count("a detail") == 1, ended.stderr
