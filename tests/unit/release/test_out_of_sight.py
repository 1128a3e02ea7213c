"""What the deploy account may not see is never taken to be absent. Runs and their contexts are stand-ins."""

import errno
import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from deployer.agent.release import loose
from deployer.agent.release.ledger import Release
from deployer.agent.site import databases, env_file, shared
from deployer.agent.site.paths import Site
from deployer.agent.steps import settings
from deployer.client import env_seen
from deployer.client.source.select import from_git
from deployer.protocol.failure import Failure
from deployer.tasks.environment import exposure
from tests.unit.release.closed import closed


@pytest.fixture
def paths(site, write):
    write(site.path, {"releases/old/artisan": "", "releases/new/artisan": "", "shared/.env": "A=1"})
    (site.path / "current").symlink_to("releases/old")
    return Site(str(site.path))


def test_a_copy_of_a_release_does_not_leave_out_a_closed_folder(site, app, write, commit):
    commit(write(app, {"content/page.md": "text"}))
    site.deploy(from_git(app))
    with closed(site.root() / "content"), pytest.raises(Failure, match="Permission denied"):
        site.trees.clone("copy", site.live)
    (site.root() / "content/page.md").unlink()
    site.trees.clone("copy", site.live)
    assert os.listdir(site.root("copy") / "content") == []


def test_the_records_of_releases_that_cannot_be_seen_are_kept(site, paths, write):
    site.trees.seal("old")
    write(site.root("old"), {"upload.jpg": ""})
    with closed(paths.releases):
        site.trees.tidy(None, lambda: False)
    assert site.trees.strays("old") == ["upload.jpg"]


@pytest.mark.parametrize("is_rollback", [False, True])
def test_a_file_in_a_closed_folder_was_not_deleted_by_the_app(site, paths, write, is_rollback):
    write(site.root("old"), {"photos/me.jpg": "me"})
    old, new = (Release(paths, site.trees, name) for name in ("old", "new"))
    loose.hand_over(old, new, ["photos/me.jpg"])
    with closed(old.at("photos")):
        loose.hand_over(old, new, []) if is_rollback else loose.collect(old, new, [], is_recent=True)
    assert os.listdir(new.at("photos")) == ["me.jpg"]


def test_a_closed_record_of_a_releases_links_is_not_an_empty_one(site, paths):
    release = Release(paths, site.trees, "old")
    release.folders["public/uploads"] = f"{paths.shared}/public/uploads"
    release.page.save()
    with closed(f"{paths.state}/files/old.release"), pytest.raises(PermissionError):
        Release(paths, site.trees, "old")


def test_a_database_in_a_closed_folder_is_not_replaced_by_an_empty_one(site, paths, write):
    write(site.root("old"), {"database/app.sqlite": "rows"})
    top = paths.release("new")
    file = f"{top}/database/app.sqlite"
    with closed(site.root("old") / "database"):
        with pytest.raises(Failure, match=r"may not look at .*old/database/app\.sqlite"):
            databases.link(paths, "new", top, [file], file, lambda _: False)
        assert databases.link(paths, "new", top, [file], None, lambda _: False) == []  # One that the app does not use.
    assert os.listdir(paths.shared) == [".env"]


def test_a_shared_path_in_a_closed_folder_is_not_replaced_by_an_empty_one(site, paths, write):
    write(site.root("old"), {"private/scans/1.pdf": ""})
    with closed(site.root("old") / "private"), pytest.raises(Failure, match=r"may not look at .*old/private/scans"):
        shared.link_paths(paths, "new", ["private/scans"], {}, lambda _: False)


def test_a_rollback_does_not_cache_an_unreadable_env_as_an_empty_one(paths):
    run = SimpleNamespace(site=paths, previous="old", doubts=[], context=None, tolerating=lambda _: nullcontext())
    with closed(paths.env_file()):
        settings.before_rollback(run, "new")
    assert [doubt.message.partition("not today's. ")[2] for doubt in run.doubts] == [
        f"Permission denied: {paths.env_file()}."
    ]


def test_an_unproven_env_is_kept_where_it_cannot_be_linked(site, paths, write, monkeypatch):
    def link(*_):
        raise OSError(errno.EXDEV, "shared/ is on another disk")

    monkeypatch.setattr(os, "link", link)
    write(site.path, {"shared/.env.replaced": "A=0"})
    env_file.heal(SimpleNamespace(site=paths, note=bool), SimpleNamespace(interrupted=None, found_damaged=True))
    assert (site.path / "shared/.env").read_text() == "A=0"
    assert [kept.read_text() for kept in site.path.glob(".deployer/env-backups/*.unproven")] == ["A=1"]


def test_an_unreadable_memory_of_the_servers_env_does_not_let_a_push_overwrite_it(tmp_path, monkeypatch):
    def changed():
        return env_seen.Seen("web1", "/site", tmp_path / ".env").changed_since({"A": "2"}, unpushed=())

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with closed(tmp_path):  # As on a CI runner, which has no memory to lose.
        assert changed() == set()
    env_seen.Seen("web1", "/site", tmp_path / ".env").agree({"A": "1"})
    [memory] = tmp_path.rglob("*.json")
    with closed(memory):
        assert changed() == {"A"}
    memory.write_text("{")
    assert changed() == {"A"}


def test_a_repository_that_git_cannot_read_may_expose_a_pulled_env(app, write, git):
    file = write(app, {".env.production": "A=1"}) / ".env.production"
    assert exposure(file) == ""
    git(app, "init", "-q")
    assert "does not ignore" in exposure(file)
    write(app, {".gitignore": ".env.*"})
    assert exposure(file) == ""
    write(app, {".git/config": "[damaged"})
    assert "could not tell" in exposure(file)
