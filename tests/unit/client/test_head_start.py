"""What makes a task start sooner: the agent's compiled code, and logins that begin before the task has loaded."""

import os
import queue

import pytest

from deployer.client import loader, logins
from deployer.client.loader import Cache
from deployer.config.load import load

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


@pytest.mark.parametrize(
    ("more", "only", "early"),
    [("", [], ["web1", "web2"]), ("", ["web2"], ["web2"]), ("confirm = true", [], [])],
)
def test_the_chosen_hosts_get_one_login_each_early_unless_it_needs_confirming(tmp_path, monkeypatch, more, only, early):
    """A stand-in takes the place of SSH."""
    opened = queue.SimpleQueue()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(logins, "open_stream", lambda host, *_, **__: opened.put(host) or host)
    (tmp_path / "deploy.toml").write_text(SETTINGS + more)
    project = load(tmp_path / "deploy.toml", None, only)
    hosts = [host.ssh for host in project.config.hosts]

    logins.begin_early(project)
    assert sorted(opened.get(timeout=30) for _ in early) == early
    assert [logins.log_in(project, host).result() for host in hosts] == hosts
    assert sorted([*early, *(opened.get() for _ in range(opened.qsize()))]) == hosts
