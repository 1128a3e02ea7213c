"""The agent's command, run by this machine's shell in place of a server's."""

import os
import subprocess
import sys

import pytest

from deployer.client import bundle, loader


@pytest.fixture
def start(tmp_path):
    """Gives whether the agent had to be sent. It must start either way, and end quietly with its input."""

    def start():
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = os.environ | {"HOME": str(tmp_path)}
        with subprocess.Popen(bundle.command(sys.executable), shell=True, env=env, **pipes) as agent:
            greeting = agent.stdout.read(len(bundle.GREETING) + 1)
            is_sent = {bundle.GREETING + b"\0": True, bundle.GREETING + b"\1": False}[greeting]
            agent.stdin.write(bundle.payload() * is_sent)
            agent.stdin.close()
            assert (agent.stdout.read(), agent.stderr.read(), agent.wait()) == (loader.READY, b"", 0)
        return is_sent

    return start


def test_the_agent_is_sent_unless_the_server_has_the_very_same(start, tmp_path):
    assert [start(), start()] == [True, False]
    kept = tmp_path / loader.CACHE.removeprefix("~/") / loader.PROGRAM_FILE
    for other in b"", bundle.program()[:-1], b"raise SystemExit(9)\n" + bundle.program():
        kept.write_bytes(other)
        assert [start(), start()] == [True, False]


def test_the_agent_starts_where_nothing_can_be_kept(start, tmp_path):
    (tmp_path / ".cache").touch()
    assert [start(), start()] == [True, True]


def test_the_program_holds_all_that_its_modules_import(tmp_path):
    parts = bundle.program().decode().split("\0")
    files = dict(zip(parts[1::2], parts[2::2], strict=True))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    modules = [name.removesuffix(".py").replace("/", ".") for name in files if name.endswith(".py")]
    assert "deployer.protocol.files.stream" in modules
    subprocess.run([sys.executable, "-E", "-S", "-c", f"import {', '.join(modules)}"], cwd=tmp_path, check=True)
