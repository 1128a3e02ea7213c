"""Destinations and known_hosts, as tables and seeded properties."""

import base64
import random
import subprocess

import pytest

from deployer.protocol.failure import Failure
from deployer.transport import known_hosts
from deployer.transport.destination import Destination

KEY = "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(range(32))).decode()


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("web1", ("web1", None, None)),
        (" deploy@web1 ", ("web1", "deploy", None)),
        ("deploy@web1:2222", ("web1", "deploy", 2222)),
        ("a@corp.example@web1", ("web1", "a@corp.example", None)),
        ("[::1]:2222", ("::1", None, 2222)),
        ("deploy@2001:db8::22", ("2001:db8::22", "deploy", None)),
        ("[fe80::1%eth0]", ("fe80::1%eth0", None, None)),
        ("ssh://a%40b@web1:22/", ("web1", "a@b", 22)),
    ],
)
def test_destinations(text, parts):
    assert Destination.parse(text) == Destination(*parts)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "-v",
        "-x@web",
        "a@-v",
        "[-v]",
        "ssh://-v",
        "@web",
        "a@",
        "web:",
        "web:0",
        "web:65536",
        "web:/srv",
        "a b",
        "a;b",
    ],
)
def test_not_destinations(text):
    with pytest.raises(Failure, match="not an SSH destination"):
        Destination.parse(text)


@pytest.mark.parametrize("text", ["deploy:hunter2@web", "ssh://deploy:hunter2@web"])
def test_a_password_in_a_destination_is_not_repeated(text):
    with pytest.raises(Failure, match=r"deploy:\*\*\*@web"):
        Destination.parse(text)


def test_any_text_is_refused_or_gives_harmless_arguments():
    chance, accepted = random.Random(1), 0
    for _ in range(20_000):
        text = "".join(chance.choices(["ssh://", "%2d", "22", "web", *"ab@@::[]-. $;'\n"], k=chance.randint(1, 6)))
        try:
            parsed = Destination.parse(text)
        except Failure:
            continue
        accepted += 1
        for word in (parsed.host, parsed.user or "x"):
            assert not word.startswith("-") and not set(word) & set(" $;'\n[]"), text
        written = f"{parsed.user + '@' if parsed.user else ''}[{parsed.host}]{f':{parsed.port}' if parsed.port else ''}"
        assert Destination.parse(written) == parsed
    assert accepted > 500


def test_known_hosts_matching_agrees_with_ssh_keygen(tmp_path):
    chance, path, hits = random.Random(2), tmp_path / "known_hosts", 0

    def pattern():
        name = "".join(chance.choices("abA.*?", k=chance.randint(1, 4)))
        return chance.choice(["", "", "!"]) + chance.choice([name, name, f"[{name}]:2?"])

    text = "".join(f"{','.join(pattern() for _ in range(chance.randint(1, 3)))} {KEY}\n" for _ in range(400))
    path.write_text(text)
    entries = known_hosts.parse(text, "test")
    for _ in range(30):
        name = "".join(chance.choices("ab.", k=chance.randint(1, 4)))
        host = chance.choice([name, f"[{name}]:23"])
        found = subprocess.run(["ssh-keygen", "-F", host, "-f", path], capture_output=True, text=True).stdout
        lines = [int(line.split()[-1]) for line in found.splitlines() if line.startswith("# Host")]
        assert [entry.line for entry in entries if entry.names(host)] == lines, host
        hits += len(lines)
    assert hits > 100


def test_a_damaged_line_never_hides_the_next_one():
    chance = random.Random(3)
    pieces = ["@revoked", "@other", "#", "|1|", "|1|é|=", "web", "*", "!", "é", "\r", "\0", "AAAA", KEY, *KEY.split()]
    for _ in range(3000):
        damaged = " ".join(chance.choices(pieces, k=chance.randint(0, 5)))
        entries = known_hosts.parse(f"{damaged}\nweb {KEY} a comment", "test")
        assert [entry.line for entry in entries if entry.names("web")][-1] == 2
