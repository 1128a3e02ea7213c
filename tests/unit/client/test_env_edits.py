import io
import random
import sys

import pytest

from deployer.client import env_typed
from deployer.protocol import env_edits, envfile
from deployer.protocol.failure import Failure


@pytest.mark.parametrize(
    ("before", "edits", "after"),
    [
        ("# why\nA=1 # kept\n\nB='2'\n", {"A": "x y"}, "# why\nA=\"x y\" # kept\n\nB='2'\n"),
        ("A=1\r\nB=2", {"A": "3", "C": "4"}, "A=3\r\nB=2\r\nC=4\r\n"),
        ("\ufeffexport A = 1\nAB=2\n#A=3\nA=4\n", {"A": "5"}, "A=5\nAB=2\n#A=3\nA=5\n"),
        ('A="one\nB=two\n"\nB=2\n', {"A": None}, "B=2\n"),
        ('A="one\nB=two\n"\n', {"B": "2"}, 'A="one\nB=two\n"\nB=2\n'),
        ("A=old#secret\n", {"A": "new"}, "A=new\n"),
        ("A=My Shop\nB=2\n", {"A": "My Shop"}, 'A="My Shop"\nB=2\n'),
        ('A=1\n# as in NAME="\n', {"B": "2"}, 'A=1\n# as in NAME=" "\nB=2\n'),
        ("# caf\udce9\nA=1\n", {"A": None, "B": None}, "# caf\udce9\n"),
        ('A=1\nV="${K}"\n', {"K": "2", "B": "3"}, 'A=1\nK=2\nV="${K}"\nB=3\n'),
        ("", {"A": "base64:a+b/c="}, "A=base64:a+b/c=\n"),
    ],
)
def test_only_the_named_settings_change(before, edits, after):
    assert env_edits.apply(before, edits) == after


def test_any_edits_leave_the_other_settings_as_they_were():
    chance = random.Random(2)
    lines = ["A=1", "B='x #y'", 'C="one\ntwo"', "# A=9", "", "export D=4 # why", 'A="\\""', "E="]
    for _ in range(500):
        text = chance.choice(["\n", "\r\n", "\r"]).join(chance.choices(lines, k=chance.randint(0, 6)))
        values = [None, "".join(chance.choices(['="', *"\"'\\ #$\nxé"], k=chance.randint(0, 5)))]
        edits = {name: chance.choice(values) for name in chance.sample("ABCDEF", 2)}
        expected = {name: value for name, value in (envfile.parse(text) | edits).items() if value is not None}
        assert envfile.parse(env_edits.apply(text, edits)) == expected, (text, edits)


@pytest.mark.parametrize(
    ("words", "stdin", "expected"),
    [
        (["A=b=c", "B="], b"", {"A": "b=c", "B": ""}),
        (["A=1", "B"], b"\xef\xbb\xbf hunter2 \r\n", {"A": "1", "B": " hunter2 "}),
        (["A", "hunter2"], b"x", "Word 2"),
        (["A", "=", "hunter2"], b"x", "Word 2"),
        (["A=my", "hunter2"], b"x", "Word 2"),
        (["A =hunter2"], b"", "Word 1"),
        (["A=hunter2", "A=2"], b"", "twice"),
        (["A=\u201chunter2\u201d"], b"", "curly"),
        (["A=hunter2\u00a0"], b"", "invisible character, U.00A0"),
        (["A"], "\u200bhunter2\n".encode(), "invisible character, U.200B"),
        (["A=\tx\u00a0y\n"], b"", {"A": "\tx\u00a0y\n"}),
        (["A", "B"], b"hunter2", "only one value"),
        (["A"], b"\n", "No value"),
        (["A"], "hunter2".encode("utf-16"), "not UTF-8"),
        pytest.param(["A"], b"hunter2" * 100_000, "larger than", id="huge"),
    ],
)
def test_what_is_typed_is_taken_or_refused_without_being_quoted(monkeypatch, words, stdin, expected):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    if isinstance(expected, dict):
        assert env_typed.to_set(words) == expected
    else:
        with pytest.raises(Failure, match=expected) as refusal:
            env_typed.to_set(words)
        assert "hunter2" not in str(refusal.value.as_problem())


def test_a_setting_that_another_uses_goes_only_with_it_or_by_force():
    files = [{"A": "1", "B": "${A}/x"}]
    with pytest.raises(Failure, match="used in the value of B"):
        env_typed.require_removable({"A": None}, files, force=False)
    env_typed.require_removable({"A": None}, files, force=True)
    env_typed.require_removable(env_typed.to_unset(["A,B"]), files, force=False)
