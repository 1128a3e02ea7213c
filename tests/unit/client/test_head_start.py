"""What makes a task start sooner: the agent's compiled code, and logins that begin before the settings are read."""

import os
import queue

import pytest

from deployer.client import loader, logins
from deployer.client.loader import Cache
from deployer.protocol.failure import Failure

SETTINGS = 'path = "/srv/app"\nhosts = ["web1", "web2"]\n'


def value(directory, source):
    scope = {}
    exec(Cache(str(directory)).compile(source.encode(), "deployer/a.py"), scope)
    return scope["x"]


def test_compiled_code_is_kept_and_only_the_source_that_was_sent_runs(tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    assert [value(cache, source) for source in ("x = 1", "x = 2", "x = 1")] == [1, 2, 1]
    (kept,) = cache.iterdir()
    whole = kept.read_bytes()
    for damaged in b"", whole[:40], whole[:-1] + b"?", bytes(len(whole)):
        kept.write_bytes(damaged)
        assert value(cache, "x = 1") == 1
    monkeypatch.setattr(loader, "compile", None, raising=False)
    assert value(cache, "x = 1") == 1


def test_a_directory_that_others_can_write_or_that_cannot_be_made_is_not_used(tmp_path):
    (tmp_path / "open").mkdir()
    os.chmod(tmp_path / "open", 0o777)
    (tmp_path / "file").touch()
    assert (value(tmp_path / "open", "x = 1"), value(tmp_path / "file/below", "x = 2")) == (1, 2)
    assert not list((tmp_path / "open").iterdir())


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives the hosts that were logged in to before anyone asked. A stand-in takes the place of SSH."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    opened = queue.SimpleQueue()
    monkeypatch.setattr(logins, "open_stream", lambda host, *_, **__: opened.put(host) or host)

    def load(settings, only=()):
        (tmp_path / "deploy.toml").write_text(settings)
        monkeypatch.setattr(logins, "_begun", {})
        project = logins.load_with_head_start(str(tmp_path / "deploy.toml"), None, only)
        early = sorted(opened.get(timeout=30) for _ in logins._begun)
        hosts = [host.ssh for host in project.config.hosts]
        assert [logins.log_in(logins.Login.of(project, host)).result() for host in hosts] == hosts
        assert sorted([*early, *(opened.get() for _ in range(opened.qsize()))]) == hosts  # One login a host.
        return early

    return load


def test_logins_begin_early_only_for_the_same_settings_and_flags(load):
    assert [load(SETTINGS), load(SETTINGS)] == [[], ["web1", "web2"]]
    assert [load(SETTINGS, ["web2"]), load(SETTINGS, ["web2"])] == [[], ["web2"]]
    assert load(SETTINGS.replace("web2", "web3")) == []
    assert [load(SETTINGS + "confirm = true"), load(SETTINGS + "confirm = true")] == [[], []]


def test_a_mistake_in_the_settings_connects_to_nothing(load):
    load(SETTINGS)
    with pytest.raises(Failure, match="unknown key"):
        load(SETTINGS + "kep = 3")
    assert not logins._begun
