import random

import pytest

from deployer.agent.operations.env import require_harmless
from deployer.client import credentials, dotenv, env_seen
from deployer.protocol import envfile, hiding
from deployer.protocol.failure import Failure


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("A=1\r\nB=2\rC=3", {"A": "1", "B": "2", "C": "3"}),
        ("\ufeffA=Zoë", {"A": "Zoë"}),
        ("  export NAME = x  # why\n\n# B=2", {"NAME": "x"}),
        ("A=\nB=''\nC=\"\"\nD", {"A": "", "B": "", "C": "", "D": ""}),
        ('A=x#y\nB=\'x#y \\n\'\nC="x#y \\n\\""', {"A": "x", "B": "x#y \\n", "C": 'x#y \n"'}),
        ('A="one\r\n# two\r\nthree"\r\nB=${A}', {"A": "one\n# two\nthree", "B": "${A}"}),
        ("export A=1", {"A": "1"}),
        ("A=base64:a=b==\nB=it's", {"A": "base64:a=b==", "B": "it's"}),
    ],
)
def test_files_that_laravel_reads(text, values):
    assert envfile.parse(text) == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"A=1\r\nB=hunter two\r\n", "line 2: the value of B has a space"),
        (b'A="one\ntwo"\nB="hunter', "line 3: a quote is never closed"),
        (b"A='hunter", "line 1: the value of A has a stray or missing quote"),
        (b'A="hun"ter"', "line 1: the value of A has a stray or missing quote"),
        (b'\nA="C:\\hunter"', "line 2: the value of A has a backslash"),
        (b"A=\nhunter", "line 2: this is not NAME=value"),
        (b"A=1\nB: hunter", "line 2: this is not NAME=value"),
        ("A=1\nB=\u201chunter\u201d".encode(), "line 2: the value of B is in curly quotes"),
        ("A=1\nB=hunter\u00a0".encode(), "line 2: the value of B begins or ends with an invisible character, U.00A0"),
        ("A=\u200bhunter # why".encode(), "line 1: the value of A begins or ends with an invisible character, U.200B"),
        ("A=1\nB=hunteré".encode("cp1252"), "line 2: this is not UTF-8"),
        ("A=hunter".encode("utf-16"), "line 1: this is not UTF-8"),
        (b"A=1\r\nDB_PASSWORD=hunter#2", "line 2: the value of DB_PASSWORD has a # and no quotes"),
        (b"export A = hunter# two", "line 1: the value of A has a #"),
        (b"A=#hunter", "line 1: the value of A has a #"),
        (b"# hunter", "has no settings"),
        (b"A=hunter\n" * 40000, "larger than 256 kB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_names_its_line_and_never_its_value(tmp_path, content, message):
    (tmp_path / ".env").write_bytes(content)
    with pytest.raises(Failure, match=message) as caught:
        dotenv.read(tmp_path / ".env")
    assert "hunter" not in caught.value.message + caught.value.fix


@pytest.mark.parametrize(
    ("text", "pushed"),
    [
        *((text, text) for text in ("A=x #y", "A= #y", "A=# why", "A='x#y'", 'A="x"#y', 'A="x\ny#z"', "A=1\n#B=x#y")),
        *((text, text) for text in ('# 5" nail\nA=1', "# it's\nA=1", 'A=1\n# B="', 'A="x\n# B="\nC=1')),
        *((text, text) for text in ('A="x\u00a0"', "A=x\u00a0y", "A=x #\u00a0", "A=\u2764\ufe0f")),
        ('\ufeff# B="x\r\nA=1', '# B="x "\nA=1'),
        ('A=1 # or B="\nC="2"', 'A=1 # or B=" "\nC="2"'),
    ],
)
def test_a_comment_is_no_mistake_and_hides_no_setting_once_pushed(tmp_path, text, pushed):
    (tmp_path / ".env").write_bytes(text.encode())
    assert dotenv.read(tmp_path / ".env") == pushed
    assert (envfile.open_comments(pushed), envfile.parse(pushed)) == ([], envfile.parse(text))


@pytest.fixture
def push(tmp_path, monkeypatch):
    """push(pulled, on_server, local) is the refusal's message, or None."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def push(pulled, on_server, local, remove="", force=False, file=".env", unpushed=""):
        old, new, base = (dotenv.settings((text or "").replace(" ", "\n")) for text in (on_server, local, pulled))
        if pulled:
            env_seen.Seen("web1", "/site", tmp_path / ".env").agree(base)
        try:
            pushes = [
                env_seen.Push("web1", old, new, env_seen.Seen("web1", "/site", tmp_path / file), unpushed.split())
            ]
            return env_seen.require_nothing_lost(pushes, None, set(remove.split()), force)
        except Failure as failure:
            return failure.message

    return push


@pytest.mark.parametrize(
    ("files", "flags", "refusal"),
    [
        (("A=1", "A=1", "A=2 B=1"), {}, None),
        ((None, "A=1 B=1", "A=2 B=1"), {"unpushed": "B"}, None),
        ((None, "A=1 B=1", "A=2 B=1"), {"unpushed": "A B"}, "This would replace A on web1"),
        (("A=1", "A=2", "A=2"), {}, None),
        (("A=1", "A=1 B=1", "A=1"), {}, "web1 has B,"),
        (("A=1", "A=1 B=1", "A=1"), {"force": True}, "web1 has B,"),
        ((None, "A=1 B=1 C=1", "A=1"), {"remove": "B"}, "web1 has C,"),
        (("A=1 B=1", "A=1 B=1", "A=1"), {}, "web1 has B,"),
        (("A=1 B=1", "A=1 B=1", "A=1"), {"remove": "B"}, None),
        (("A=1 B=1", "A=1 B=1", "A=1"), {"force": True}, None),
        (("A=1", "A=2", "A=1"), {}, "A changed on web1"),
        (("A=1", "A=2", "A=3"), {"file": "a copy"}, "A changed on web1"),
        (("A=1", "A=1 B=1", "A=1 B=2"), {}, "B changed on web1"),
        (("A=1 B=1", "A=1", "A=1 B=1"), {}, "B changed on web1"),
        (("A=1", "A=2", "A=1"), {"force": True}, None),
        (("A=1", "", "A=1"), {}, None),
    ],
)
def test_a_push_loses_nothing_that_its_user_has_not_seen(push, files, flags, refusal):
    said = push(*files, **flags)
    assert said.startswith(refusal) if refusal else said is None


def test_force_removes_a_setting_once_it_was_named_and_the_memory_is_private(push, tmp_path):
    assert [bool(push(None, "A=1 B=1", "A=1", force=True)) for _ in range(2)] == [True, False]
    [memory] = tmp_path.rglob("*.json")
    assert memory.stat().st_mode & 0o777 == 0o600
    memory.write_text('{"version": 1, "shown": 7}')
    assert push(None, "A=1 B=1", "A=1", force=True)


def test_a_secret_after_a_comment_with_an_open_quote_is_known():
    assert envfile.secrets('# as in NAME="\nDB_PASSWORD=hunter22\nNAME="x"') == ["hunter22"]


def test_any_values_survive_being_written_and_read_and_are_then_hidden():
    chance = random.Random(6)
    for _ in range(500):
        values = {f"KEY_{n}": "".join(chance.choices("ab é#'\"\\$=\n", k=chance.randint(0, 12))) for n in range(4)}
        escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "$": "\\$"})
        lines = [f'{name}="{value.translate(escapes)}z"' for name, value in values.items()]
        text = chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n", "\n\n # note\n"]).join(lines)
        assert envfile.parse(text) == {name: f"{value}z" for name, value in values.items()}
        for line in (line.strip() for value in envfile.parse(text).values() for line in value.splitlines()):
            assert len(line) < 6 or line not in hiding.hide(f"<{line}>", envfile.secrets(text))


@pytest.mark.parametrize(
    ("file", "said", "shown"),
    [
        ("DB_PASSWORD=hunter22\nAPP_NAME=Shopping", "hunter22 Shopping", "[hidden] Shopping"),
        ("DB_URL=mysql://me:hunter22@db/app", "mysql://me:hunter22@db", "mysql://me:[hidden]@db"),
        ("API_TOKEN=0123456789abcdefghij", "connect('0123456789abcde...')", "connect('[hidden]')"),
        ("DB_PASSWORD=abc#def", "DB_PASSWORD=abc#def", "DB_PASSWORD=[hidden]"),
        ("REDIS_PASSWORD=null", "null", "null"),
        ("DB_PASSWORD=hunter two", "hunter two", "[hidden]"),
        ('A="open\nDB_PASSWORD=hunter22', "hunter22", "[hidden]"),
        (
            "",
            "Failed to parse dotenv file. Whitespace at [a b].",
            "Failed to parse dotenv file. Whitespace at [hidden]",
        ),
    ],
)
def test_what_is_hidden(file, said, shown):
    assert hiding.hide(said, envfile.secrets(file)) == shown


def test_a_difference_is_in_values_not_in_spelling():
    assert dotenv.compare('A="1"\nB=2\nC=3', "A=1\r\nB=x\r\nD=4\r\na stray secret") == (["C"], ["B"], ["D"])


def test_a_key_may_be_rotated_but_not_lost():
    require_harmless({"APP_KEY": "old"}, {"APP_KEY": "new", "APP_PREVIOUS_KEYS": "older,old"})
    for old, new in [({"APP_KEY": "old"}, {}), ({}, {"APP_KEY": ""}), ({}, {"APP_NAME": "Shop"})]:
        with pytest.raises(Failure, match="APP_KEY"):
            require_harmless(old, new)


def test_a_broken_auth_file_names_its_line(tmp_path):
    (tmp_path / "auth.json").write_text('{\n"bearer": {"a": hunter}}', "utf-8-sig")
    with pytest.raises(Failure, match=r"auth\.json, line 2") as caught:
        credentials.composer_auth(tmp_path)
    assert "hunter" not in caught.value.message


def test_a_secret_that_was_pasted_on_its_own_line_is_no_name():
    text = "STRIPE_SECRET=\nsk_live_51HabcDEF123\n"
    assert dotenv.compare("A=1", text).removed == ["STRIPE_SECRET"]
    assert "sk_live_51HabcDEF123" in envfile.secrets(text)


def test_a_reference_gets_the_value_that_the_lines_above_it_give():
    text = 'V=old\nA=1\nV="${A}"\nB=${A}\nA=2\nC=${D}\nD=3'
    assert envfile.expanded(text) == {"V": "1", "A": "2", "B": "1", "C": "", "D": "3"}
