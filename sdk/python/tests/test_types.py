from support import TESTS, python


def test_mypy_finds_each_mistake_and_no_other():
    checked = python("-m", "mypy", "--strict", TESTS / "typed.py", cwd=TESTS.parent)
    assert checked.returncode == 0, checked.stdout
