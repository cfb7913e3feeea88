import http.client
import json
import os
import subprocess
import sys
import zipfile

from support import EXAMPLES, ROOT, processes_in, python, running, until


def test_the_agent_behind_its_web_app(tmp_path):
    def ask(port, path, *body):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("POST" if body else "GET", path, *map(json.dumps, body))
        with connection.getresponse() as answer:
            if path.endswith("/events"):
                return next(json.loads(line[5:]) for line in answer if line.startswith(b"data:"))
            return json.load(answer)

    mail = {"id": "m1", "thread": "t1", "text": "When? Where?"}
    with running(sys.executable, EXAMPLES / "web.py", 0, cwd=tmp_path) as web:
        port = int(web.stdout.readline().split(":")[2])
        path = "/mails/" + ask(port, "/mails", mail)["task"]
        assert ask(port, "/mails", mail)["duplicate"]
        assert "expected a str" in ask(port, "/mails", {**mail, "text": 1})["error"]
        draft = ask(port, path + "/events")["draft"]
        assert draft == ["See page 5 for: When?", "See page 6 for: Where?"]
    until(lambda: not processes_in(tmp_path))
    with running(sys.executable, EXAMPLES / "web.py", 0, cwd=tmp_path) as web:
        port = int(web.stdout.readline().split(":")[2])
        assert ask(port, path + "/approval", True) == {}
        assert until(lambda: ask(port, path)["reply"]) == "\n".join(draft)
    until(lambda: not processes_in(tmp_path))


def test_the_pipeline(tmp_path):
    for number in range(12):
        (tmp_path / f"{number}.txt").write_text(f"The end of the w{number}")
    ended = python(EXAMPLES / "pipeline.py", ".", "report.json", cwd=tmp_path)
    assert ended.stdout == "60 words\n", ended.stderr
    assert json.loads((tmp_path / "report.json").read_text())["commonest"]["the"] == 24


def test_the_agent_of_the_manual(tmp_path):
    manual = (ROOT / "docs" / "python.md").read_text()
    blocks = [block.partition("```")[0] for block in manual.split("```python\n")[1:]]
    definition, _, use = next(block for block in blocks if "def agent" in block).partition("\nrun = ")
    before = """
import asyncio, dataclasses, leasehold
Mail = dataclasses.make_dataclass("Mail", [("id", str), ("thread", str)])
Plan = dataclasses.make_dataclass("Plan", [("questions", list[str])])
async def llm(mail) -> Plan: return Plan(["a", "b"])
def send_reply(found) -> str: return "+".join(found)
"""
    after = "\n@app.task\ndef research(q: str) -> str: return q.upper()\nasync def main(mail):\n    run = "
    after += use.replace("\n", "\n    ") + "\nif __name__ == '__main__': asyncio.run(main(Mail('m', 't')))"
    (tmp_path / "script.py").write_text(before + definition + after)
    ended = python("script.py", cwd=tmp_path)
    assert ended.stdout == "A+B\n", ended.stderr


def test_the_wheels_run_hello_in_a_fresh_environment(tmp_path):
    def run(*command):
        environment = {"PATH": "/usr/bin:/bin", "LEASEHOLD_SERVER": "none", "HOME": str(tmp_path)}
        ended = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    # Without its symbols a debug build is packed several times as fast.
    run("strip", "-o", "program", os.environ["LEASEHOLD_BIN"])
    run(sys.executable, ROOT / "sdk" / "python" / "packaging" / "build_wheels.py", "--out", "dist", "program")
    (pure,) = tmp_path.glob("dist/leasehold-*-py3-none-any.whl")
    with zipfile.ZipFile(pure) as wheel:
        assert "leasehold/py.typed" in wheel.namelist()
    run(sys.executable, "-m", "venv", "--without-pip", "fresh")
    pip = [sys.executable, "-m", "pip", "--python", "fresh/bin/python", "install", "--no-index", "-f", "dist"]
    for platform in ("musllinux_1_2_x86_64", "macosx_14_0_arm64"):
        run(
            *pip,
            "--platform",
            platform,
            "--only-binary=:all:",
            "--no-compile",
            "--target",
            platform,
            "leasehold",
        )
        assert not (tmp_path / platform / "leasehold_bin").exists()
    run(*pip, "leasehold")
    (tmp_path / "hello.py").write_text((EXAMPLES / "hello.py").read_text())
    assert run("fresh/bin/python", "hello.py") == "Hello, world!\n"
    assert "succeeded" in run("fresh/bin/leasehold", "list")
    assert "--reload" in run("fresh/bin/leasehold", "worker", "hello:app", "--help")
