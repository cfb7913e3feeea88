"""Values pass unchanged, and one that cannot pass fails its own task. `shared` checks that the host lives."""

from decimal import Decimal

import pytest

from harness.exact_json import dumps

pytestmark = pytest.mark.once_per_sdk

MIB = 1 << 20
VALUES = {
    "empty": [None, False, 0, "", [], {}],
    "null": None,
    "integers": [2**53 - 1, 2**53 + 1, -(2**63) - 1, 2**64, 10**400 + 1],
    "decimals": [
        Decimal(it) for it in ("0.1", "0.12345678901234567890123", "9007199254740993.5", "1e400", "1e-400")
    ],
    "controls": {"a\0b": 'NUL \0, lines \r\n\u2028, quotes "\\ and \x7f'},
    "unicode": {"🙂": "\ufeff𝄞 👩‍👩‍👧 e\u0301 é \U0010ffff"},
    "keys": {"__proto__": {"a": 1}, "constructor": 2, "toJSON": 3, "": 4, "$python": "UUID", "refused": 5},
    "numbers in text": ["12345678901234567890", '":1e400,"'],
}
each_value = pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)


def assert_same(found, expected):
    """Unlike `==`, this tells `false` from 0, and does not print a megabyte."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif found != expected or isinstance(found, bool) != isinstance(expected, bool):
        pytest.fail(f"{expected!r:.200} has become {found!r:.200}")


@each_value
def test_an_input_and_an_output_do_not_change(shared, value):
    assert_same(shared.submit("echo", value).output(), value)


@each_value
def test_no_verb_changes_a_value(shared, value):
    task = shared.script(
        ["step", "step", ["value", value]],
        ["before_attempt", 2, ["series", ["save", "save", ["value", value]], ["emit", ["value", value]]]],
        ["before_attempt", 2, ["retry_after", 1, "so that the next attempt reads these from the server"]],
        ["load", "save"],
        ["receive", "message", ["topic"], None],
        ["children", [["child", "echo", value]]],
    )
    task.send("topic", value)
    assert_same(task.output(), [value, None, None, value, ["topic", value], [value]])
    assert_same([task.saved("save"), task.events()], [value, [value]])


def test_a_value_of_exactly_the_limit_passes(shared):
    # Characters of four bytes are split between any two reads of the socket.
    value = "ab" + "🙂" * (MIB // 4 - 1)
    assert len(dumps(value)) == MIB
    assert_same(shared.submit("echo", value).output(), value)
    assert_same(shared.submit("script", ["step", "large", ["text", MIB - 2]]).output(), "x" * (MIB - 2))
    task = shared.script(["save", "first", ["text", MIB - 2]], ["save", "copy", ["load", "first"]])
    task.output()
    assert_same(task.saved("copy"), "x" * (MIB - 2))


@pytest.mark.parametrize("value", [Decimal("9" * 5000), "half \ud83d"], ids=["5000 digits", "lone surrogate"])
def test_what_a_language_may_not_hold_passes_or_fails_its_task(shared, value):
    task = shared.submit("echo", value, retries=2)
    if task.final()["state"] == "succeeded":
        assert_same(task.output(), value)
    else:
        assert (task.error()["code"], task.outcomes()) == ("bad_input", ["failed"])


def test_an_input_that_does_not_fit_names_its_field(shared):
    good, bad = shared.submit("typed", {"count": 3}), shared.submit("typed", {"count": "many"}, retries=2)
    assert (bad.error()["code"], bad.outcomes(), good.output()) == ("bad_input", ["failed"], 3)
    assert "count" in bad.error()["message"]


def test_a_saved_value_that_does_not_fit_names_itself_and_its_field(shared):
    task = shared.script(
        ["save", "basket", ["value", {"count": "many"}]], ["load_order", "basket"], retries=2
    )
    message = task.error()["message"]
    assert "basket" in message and "count" in message
    assert (task.error()["code"], task.outcomes()) == ("bad_input", ["failed"])


@pytest.mark.parametrize(
    "verb", [[], ["step", "total"], ["save", "total"], ["emit"]], ids=lambda it: (it or ["output"])[0]
)
class TestWhatCannotBeStored:
    def failure(self, shared, verb, action):
        task = shared.submit("script", [*verb, action] if verb else action, retries=2)
        error = task.error()
        assert (task.outcomes(), task.saved_names(), task.events()) == (["failed"], [], [])
        return error

    def test_what_is_not_json_names_its_field(self, shared, verb):
        assert "ratio" in self.failure(shared, verb, ["unstorable"])["message"]

    @pytest.mark.parametrize("length", [MIB - 1, 17 * MIB], ids=["a byte too many", "more than a frame"])
    def test_what_is_too_large_says_so(self, shared, verb, length):
        assert self.failure(shared, verb, ["text", length])["code"] == "too_large"
