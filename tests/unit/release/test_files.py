"""The files of a site through deploys and rollbacks, on real directories. The app and the rest of a run are stand-ins.

tests/server/test_files.py has the same on a server.
"""

import errno
import json
import os
import random
import shutil
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from deployer.agent.release import loose, places
from deployer.agent.release.ledger import Release
from deployer.agent.release.shipped import Shipping
from deployer.agent.site import moving
from deployer.agent.site.history import History, Record
from deployer.agent.site.paths import Site
from deployer.agent.site.state import State
from deployer.agent.steps import edit_guard, files
from deployer.client.source.select import from_git
from deployer.config.models import Hook
from deployer.protocol.failure import Failure

IGNORE_ALL = "*\n!.gitignore\n"


def next_tick(directory):
    """Wait until the file system's clock, which is coarse, has passed this moment."""
    now, clock = time.time(), directory / "clock"
    while clock.touch() or clock.stat().st_ctime <= now:
        time.sleep(0.001)


class Host:
    def __init__(self, site, app, write, git):
        self.site, self.app, self._write, self._git = site, app, write, git
        self.disks, self.shared, self.hooks, self.notes = [], [], [], []
        self.current = site.path / "current"
        write(site.path, {"shared/.env": "A=1"})
        self.history = History(State(str(site.path / ".deployer")))
        self.commit({"public/index.php": "<?php", "app/Model.php": "<?php"})

    def commit(self, changes):
        for path in [path for path, text in changes.items() if text is None]:
            (self.app / path).unlink()
        self._write(self.app, {path: text for path, text in changes.items() if text is not None})
        for arguments in ["init", "-q"], ["add", "--all", "--force"], ["commit", "-q", "--allow-empty", "-m", "Change"]:
            self._git(self.app, *arguments)
        self.source = from_git(self.app)

    def write(self, changes, release=None):
        self._write(self.site.root(release) if release else self.current, changes)

    def read(self, path):
        return (self.current / path).read_text() if (self.current / path).exists() else None

    def kept(self):
        kept = self.site.path / ".deployer/kept"
        return {str(path.relative_to(kept)): path.read_text() for path in kept.rglob("*") if path.is_file()}

    def said(self, words):
        return any(words in note for note in self.notes)

    def deploy(self, build=None, before_switch=None, after_switch=None, fails=False, discard_edits=False):
        run = self._begin(Record(f"r{len(self.history.records) + 1}"), discard_edits)
        self.history.records.append(run.record)
        self.site.talk(self.source, lambda pipe: run.trees.receive(pipe, run.release, run.previous))
        try:
            files.link_shared(run)
            self.write(build or {}, run.release)
            run.trees.seal(run.release)
            edit_guard.require_no_edits(run)
            files.carry_forward(run, [])
            self._switch(run, run.release, before_switch, after_switch)
            run.record.status = "failed" if fails else "passed"
            if fails:
                files.carry_back(run, run.previous)
                self._switch(run, run.previous)
        finally:
            self._end(run)

    def rollback(self, to, before_switch=None, after_switch=None):
        run = self._begin(self.history.find(to))
        run.is_rollback = True
        files.carry_back(run, to)
        self._switch(run, to, before_switch, after_switch)
        self._end(run)

    def at_stake(self, release):
        """What keeps a release from being pruned."""
        return files.only_copies(self._begin(Record("")), release)

    def _begin(self, record, discard_edits=False):
        site, self.notes = Site(str(self.site.path)), []

        def app(release):
            told = {"disks": [f"{site.release(release)}/{root}" for root in self.disks], "caches": []}
            return SimpleNamespace(boots=True, exchange=lambda *_: told)

        return SimpleNamespace(
            site=site,
            trees=self.site.trees,
            history=self.history,
            record=record,
            release=record.id,
            previous=site.current(),
            were_live=set(),
            is_rollback=False,
            has_switched=False,
            lock=SimpleNamespace(interrupted=None),
            options=SimpleNamespace(discard_edits=discard_edits),
            config=SimpleNamespace(shared=self.shared, hooks=self.hooks, build=SimpleNamespace(assets=[])),
            context=SimpleNamespace(
                app=app, live=site.current, note=self.notes.append, host=SimpleNamespace(roles=["web"])
            ),
            tolerating=lambda _: nullcontext(),
        )

    def _switch(self, run, release, before=None, after=None):
        old = run.site.current()
        if before:
            before(self.site.root(old))
        run.site.switch(release)
        run.were_live.update(filter(None, [old, release]))
        self.history.switches.append((time.time(), release))
        next_tick(self.site.path)
        if after:
            after(self.site.root(old))

    def _end(self, run):
        files.settle(run)
        files.finish(run)


@pytest.fixture
def host(site, app, write, git):
    return Host(site, app, write, git)


@pytest.mark.parametrize(
    ("disks", "committed", "path", "is_carried"),
    [
        (["public/uploads"], {}, "public/uploads/a/photo.jpg", True),
        (
            ["public/uploads/"],
            {"public/uploads/index.php": "", "public/uploads/a/b.png": ""},
            "public/uploads/a/c",
            True,
        ),
        (["public"], {}, "public/uploads/images/photo.jpg", True),
        (["public"], {"public/images/logo.png": ""}, "public/images/photo.jpg", True),
        (["public"], {}, "public/sitemap.xml", True),
        ([""], {"content/pages/home.md": ""}, "content/pages/new/page.md", True),
        (["public/storage"], {}, "public/storage/photo.jpg", True),
        (["public", "public/vendor/logos"], {}, "public/vendor/logos/a.png", True),
        (["public"], {}, "public/vendor/horizon/app.js", False),
        (["lang"], {"lang/en/auth.php": ""}, "lang/de.json", True),
        ([], {"public/uploads/.gitignore": IGNORE_ALL, "public/uploads/a.txt": ""}, "public/uploads/photo.jpg", True),
        ([], {"exports/.gitignore": "*.csv"}, "exports/a.csv", True),
        ([], {"users/.gitkeep": ""}, "users/a.yaml", True),
        ([], {}, "public/uploads/photo.jpg", False),
        ([], {"docs/.gitignore": "*.tmp", "docs/a.md": ""}, "docs/b.md", False),
        (["public/uploads"], {}, "public/uploads/shell.php", False),
        (["public"], {}, "public/shell.PHTML", False),
        (["public"], {}, "public/build/manifest.json", False),
        (["public"], {}, "public/hot", False),
        ([""], {}, "node_modules/a/index.js", False),
        ([""], {}, "bootstrap/cache/a.json", False),
        ([""], {}, "database/database.sqlite-wal", False),
        ([], {"public/cache/.gitignore": IGNORE_ALL}, "public/cache/page.html", False),
    ],
)
def test_which_files_are_carried(host, disks, committed, path, is_carried):
    host.disks = disks
    host.commit({"README": "", **committed})
    host.deploy()
    host.write({path: "data"})
    host.deploy()
    assert host.read(path) == ("data" if is_carried else None)
    assert host.at_stake("r1") == ([] if is_carried or path.startswith("bootstrap") else [path])
    assert all(host.read(name) == text for name, text in committed.items())


@pytest.mark.parametrize("root", ["public", "public/uploads"])
def test_build_output_and_php_stay_with_their_release(host, root):
    host.disks = [root]
    host.deploy(build={"public/uploads/old.css": "old", "public/uploads/both.css": "old"})
    host.write({"public/uploads/photo.jpg": "photo", "public/uploads/first.php": "<?php"})
    host.deploy(build={"public/uploads/both.css": "new"})
    assert sorted(os.listdir(host.current / "public/uploads")) == ["both.css", "photo.jpg"]
    assert host.read("public/uploads/both.css") == "new"
    host.write({"public/uploads/a/later.php": "<?php"})
    host.deploy()
    assert (host.read("public/uploads/a/later.php"), host.said("a/later.php")) == (None, True)
    assert host.kept()["r2/public/uploads/a/later.php"] == "<?php"
    host.rollback("r1")
    assert [host.read(f"public/uploads/{name}.css") for name in ("old", "both")] == ["old", "old"]


def test_half_a_package_is_not_carried(host):
    host.commit({"modules/.gitkeep": ""})
    host.deploy()
    host.write({"modules/Shop/module.json": "", "modules/Shop/Provider.php": "", "modules/statuses.json": "{}"})
    host.deploy()
    assert sorted(os.listdir(host.current / "modules")) == [".gitkeep", "statuses.json"]


@pytest.mark.parametrize("limit", ["MANY_FILES", "MANY_BYTES"])
def test_a_large_folder_is_moved_once_and_a_small_one_is_not_linked(host, monkeypatch, limit):
    monkeypatch.setattr(places, limit, 5)
    host.disks = ["public"]
    host.commit({"public/large/logo.png": "", "public/small/logo.png": ""})
    host.deploy()
    host.write({**{f"public/large/{number}": "x" for number in range(5)}, "public/small/a/b": ""})
    inode = (host.current / "public/small/a/b").stat().st_ino
    host.deploy()
    assert [path.name for path in (host.current / "public").rglob("*") if path.is_symlink()] == ["large"]
    assert (host.current / "public/small/a/b").stat().st_ino == inode


def test_a_shared_folder_that_gains_code_goes_back_into_the_releases(host):
    host.commit({"lang/.gitkeep": ""})
    host.deploy()
    host.write({"lang/de.json": "de"})
    host.deploy()
    assert (host.current / "lang").is_symlink()
    host.commit({"lang/en/auth.php": "<?php"})
    host.deploy()
    assert (host.read("lang/de.json"), (host.current / "lang").is_symlink()) == ("de", False)
    host.rollback("r1")
    assert (host.read("lang/de.json"), host.read("lang/en/auth.php")) == ("de", None)
    host.deploy()
    assert (host.read("lang/de.json"), host.read("lang/en/auth.php")) == ("de", "<?php")


def test_an_upload_that_was_committed_since_survives_a_rollback(host):
    host.disks = ["public"]
    host.deploy()
    uploads = {"public/assets/a.jpg": "a", "public/b.jpg": "b"}
    host.write(uploads)
    host.commit(uploads)
    host.deploy()
    host.rollback("r1")
    assert {path: host.read(path) for path in uploads} == uploads


def test_another_tools_release_gives_only_what_the_app_wrote(host):
    host.disks = ["public"]
    host.commit({"public/uploads/.gitignore": IGNORE_ALL, "public/uploads/default.png": "new"})
    theirs = {"artisan": "", "public/removed.txt": "", "public/uploads/default.png": "old", "public/uploads/1": "1"}
    host.write(theirs, "theirs")
    next_tick(host.site.path)
    (host.site.root("theirs") / ".env").symlink_to("../../shared/.env")
    host.current.symlink_to("releases/theirs")
    host.history.records.append(Record("theirs", "inherited", ours=False))
    next_tick(host.site.path)
    host.write({"public/logo.png": "logo", "public/js/app.js": ""})
    host.deploy()
    assert sorted(os.listdir(host.current / "public")) == ["index.php", "logo.png", "uploads"]
    assert (host.read("public/uploads/1"), host.read("public/uploads/default.png")) == ("1", "new")
    host.rollback("theirs")
    assert (host.read("public/uploads/1"), host.read("public/uploads/default.png")) == ("1", "old")


def test_tidying_an_old_release_deletes_nothing_in_the_live_one(host):
    host.disks = ["public"]
    host.deploy()
    host.write({"public/logo.png": "logo"})
    host.deploy()
    (host.site.root("r1") / "public/logo.png").unlink()
    host.write({"public/from-a-long-job.txt": "late"}, "r1")
    host.deploy()
    assert (host.read("public/logo.png"), host.read("public/from-a-long-job.txt")) == ("logo", "late")


@pytest.mark.parametrize("seed", range(12))
def test_the_app_sees_one_file_system_whatever_happens(host, seed, monkeypatch):
    dice, expected, count = random.Random(seed), {}, iter(range(10**6))
    folders = ["public", "public/images", "public/uploads", "public/uploads/a", "public/new/b", "exports"]
    host.disks = ["public"]
    host.commit({"public/images/logo.png": "", "exports/.gitignore": IGNORE_ALL})
    if seed % 2:  # As when the files are another account's.
        monkeypatch.setattr(os, "link", lambda *_: os.close(-1))

    def act(top):
        for _ in range(dice.randrange(4)):
            path, text = f"{dice.choice(folders)}/{dice.randrange(3)}.txt", "x" * next(count)
            how = dice.choice(["write", "replace", "delete"])
            if how != "write" and path in expected:
                (top / path).unlink()
                del expected[path]
            if how != "delete":
                (top / path).parent.mkdir(parents=True, exist_ok=True)
                (top / path).write_text(text)
                expected[path] = text

    host.deploy()
    for _ in range(8):
        act(host.current)
        good = [each.id for each in host.history.records if each.status == "passed"]
        action = dice.choice(["deploy", "deploy", "fail", "rollback"])
        if action == "rollback":
            host.rollback(dice.choice(good), before_switch=act, after_switch=act)
        else:
            host.deploy(before_switch=act, after_switch=act, fails=action == "fail")
        found = {f"{folder}/{file.name}": file for folder in folders for file in (host.current / folder).glob("*.txt")}
        assert {path: file.read_text() for path, file in found.items()} == expected
    old = [each.id for each in host.history.records if each.id != host.current.resolve().name]
    assert [path for release in old for path in host.at_stake(release)] == []


@pytest.mark.parametrize("there", [{}, {"a/theirs": "t", "same": "s", "logo.png": "theirs"}])
@pytest.mark.parametrize("is_another_disk", [False, True])
def test_a_new_shared_path_is_merged_while_the_app_writes(host, write, monkeypatch, there, is_another_disk):
    host.commit({"public/uploads/logo.png": "committed"})
    host.deploy()
    ours = {"a/ours": "o", "b/ours": "o", "same": "s", "rewritten": "1", "deleted": "d"}
    uploads, home = host.current / "public/uploads", host.site.path / "shared/public/uploads"
    write(uploads, ours)
    write(home, there).mkdir(parents=True, exist_ok=True)
    exchange = moving.exchange

    def with_the_app_at_work(one, other):
        if is_another_disk and "/shared/" in other:
            raise OSError(errno.EXDEV, "another disk")
        if one.endswith("/uploads"):
            (uploads / "deleted").unlink()
            (uploads / "rewritten").unlink()
            write(uploads, {"rewritten": "22", "c/late": "l"})
        exchange(one, other)

    monkeypatch.setattr(moving, "exchange", with_the_app_at_work)
    host.shared = ["public/uploads"]
    host.deploy()
    del ours["deleted"]
    found = {str(path.relative_to(home)): path.read_text() for path in home.rglob("*") if path.is_file()}
    assert found == {"logo.png": "committed", **ours, **there, "rewritten": "22", "c/late": "l"}
    assert (uploads.resolve(), host.at_stake("r1")) == (home, [])


@pytest.mark.parametrize(
    ("shared", "disks", "ours", "theirs"),
    [
        (["data"], [], "data/a/file", "data/a/file"),
        (["data"], [], "data/a", "data/a/file"),
        (["data.json"], [], "data.json", "data.json"),
        ([], ["data"], "data/file", "data/file"),
    ],
)
def test_a_clash_is_refused_and_changes_nothing(host, write, shared, disks, ours, theirs):
    host.deploy()
    host.write({ours: "ours"})
    write(host.site.path / "shared", {theirs: "theirs"})
    host.shared, host.disks = shared, disks
    with pytest.raises(Failure, match=f"differ in {ours}"):
        host.deploy()
    assert (host.read(ours), (host.site.path / "shared" / theirs).read_text()) == ("ours", "theirs")


def test_a_release_from_before_a_path_was_shared_gets_it_on_a_rollback(host):
    host.commit({"data/default": "1", "data.json": "committed"})
    host.deploy()
    host.write({"data/stranded": "s"})
    host.deploy()
    host.shared = ["data", "data.json", "public/uploads"]
    host.commit({"data/default": "2"})
    host.deploy()
    written = {"data/a": "a", "data.json": "b", "public/uploads/c": "c"}
    host.write(written)
    host.rollback("r1")
    expected = {**written, "data/default": "1", "data/stranded": "s"}
    assert {path: host.read(path) for path in expected} == expected


def change(path, text):
    if text is None:
        path.unlink()
    else:
        times = path.stat()
        path.write_text(text)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # As rsync leaves it.


@pytest.mark.parametrize("is_in_shared_folder", [False, True])
@pytest.mark.parametrize(
    ("on_server", "incoming", "is_refused"),
    [
        ("edit", "text", True),
        ("edit", "next", True),
        ("edit", None, True),
        (None, "text", True),
        ("edit", "edit", False),
        (None, None, False),
        ("text", "next", False),
    ],
)
def test_an_edit_is_refused_unless_nothing_is_lost(host, on_server, incoming, is_refused, is_in_shared_folder):
    host.disks = ["content"]
    host.commit({"content/page.md": "text"})
    host.deploy()
    host.write({"content/new.md": ""} if is_in_shared_folder else {})
    host.deploy()
    change(host.current / "content/page.md", on_server)
    host.commit({"content/page.md": incoming, "other": ""})
    if is_refused:
        with pytest.raises(Failure, match=r"content/page\.md"):
            host.deploy()
        assert host.read("content/page.md") == on_server
    host.deploy(discard_edits=is_refused)
    assert host.read("content/page.md") == incoming
    assert host.kept() == ({"r2/content/page.md": on_server} if is_refused and on_server else {})
    host.deploy()


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_edit_is_seen_without_the_releases_manifest(host, is_edited):
    host.deploy(build={"public/built.css": ""})
    (host.site.path / ".deployer/trees/r1.manifest").write_text("damaged")
    host.commit({"app/Model.php": "<?php // next"})
    if is_edited:
        change(host.current / "public/index.php", "edit")
        with pytest.raises(Failure, match=r"undo that: public/index\.php\."):
            host.deploy()
    host.deploy(discard_edits=is_edited)
    assert host.kept() == ({"r1/public/index.php": "edit"} if is_edited else {})


def test_what_the_build_wrote_is_no_edit_and_an_edit_during_the_switch_is_kept(host):
    host.deploy(build={"app/Model.php": "<?php // built"})
    host.deploy(before_switch=lambda old: change(old / "public/index.php", "edit"))
    assert (host.kept(), host.said("public/index.php")) == ({"r1/public/index.php": "edit"}, True)


@pytest.mark.parametrize("folder", ["storage/app", "data"])
def test_committed_files_in_a_shared_directory(host, folder):
    def stored():
        return "".join(host.read(f"{folder}/{name}") or "-" for name in "abcd")

    host.shared = ["data"]
    host.deploy()
    host.write({f"{folder}/b": "A"})
    host.commit({f"{folder}/{name}": "1" for name in "abc"} | {"storage/framework/down": ""})
    host.deploy()
    assert (stored(), host.said(f"{folder}/b"), host.read("storage/framework/down")) == ("1A1-", True, None)
    host.commit({f"{folder}/a": "2", f"{folder}/c": None, f"{folder}/d": "2"})
    host.deploy(fails=True)
    assert stored() == "1A1-"
    host.deploy()
    assert (stored(), host.notes) == ("2A12", [])  # A key that is taken out of git must stay.
    host.rollback("r2")
    assert stored() == "1A1-"
    host.write({f"{folder}/a": "A"})
    host.deploy()
    assert stored() == "AA12"


@pytest.mark.parametrize("damage", [None, "{", "[]", json.dumps({"version": 2, "files": {}})])
def test_a_site_without_usable_records_loses_nothing(host, damage):
    """As one that an earlier artisan-deployer made."""
    host.disks = ["public"]
    host.commit({"storage/app/rates": "1"})
    host.deploy()
    host.write({"public/uploads/a": "a", "public/b": "b"})
    records = host.site.path / ".deployer/files"
    for record in [*records.glob("*.*")] if damage else []:
        record.write_text(damage)
    if not damage:
        shutil.rmtree(records)
    host.commit({"storage/app/rates": "2"})
    host.deploy()
    assert [host.read(path) for path in ("public/uploads/a", "public/b", "storage/app/rates")] == ["a", "b", "2"]
    host.rollback("r1")
    assert [host.read(path) for path in ("public/uploads/a", "public/b", "storage/app/rates")] == ["a", "b", "1"]


def test_version_1_of_the_records_opens(site, write):
    release = {"folders": {"a": "/shared/a"}, "built": {"b": "bb"}, "shipped": {"storage/c": [0o100644, 1, "cc"]}}
    release["places"] = {"disks": ["a"], "empty": [], "caches": []}
    status = (write(site.root("r1"), {"d": ""}) / "d").stat()
    records = {
        "files/r1.release": release,
        "files/r1.passed": {"files": {"d": [status.st_ino, 0, status.st_mtime_ns, False]}},
        "files/placed.json": {"files": {"storage/c": ["cc", "r1"]}},
        "outside.json": {"releases": {"blue": str(write(site.path / "blue", {"artisan": ""}))}},
    }
    write(site.path / ".deployer", {name: json.dumps({"version": 1, **fields}) for name, fields in records.items()})
    opened = Release(Site(str(site.path)), site.trees, "r1")
    assert {part: getattr(opened, part) for part in release} == release
    assert loose.is_passed_on(opened, "d")
    assert (Shipping(opened.site).placed("storage/c"), opened.site.names()) == (("cc", "r1"), ["blue", "r1"])


@pytest.mark.parametrize("link", ["public/media", "public/media/photos"])
@pytest.mark.parametrize("has_hook", [False, True])
def test_a_disks_root_that_was_linked_elsewhere_on_the_server_stays_linked(host, tmp_path, link, has_hook):
    volume, seen = tmp_path / "volume", []
    host.disks.append("public/media/photos")
    host.hooks += [Hook(run="true", after="switch")] * has_hook
    host.commit({"public/media/photos/.gitignore": IGNORE_ALL})
    host.deploy()
    host.deploy()
    volume.mkdir()
    shutil.rmtree(host.current / link)
    (host.current / link).symlink_to(volume)
    host.write({"public/media/photos/me.jpg": "me", f"{link}/blog.php": "theirs"})
    # A hook may be what makes the link, and would fail on ours.
    host.deploy(after_switch=lambda _: seen.append((host.current / link).is_symlink()))
    assert (seen, host.read("public/media/photos/me.jpg")) == ([not has_hook], "me")
    host.deploy(after_switch=lambda _: seen.append((host.current / link).is_symlink()))
    assert (seen[1], host.notes, (volume / "blog.php").read_text()) == (True, [], "theirs")
    host.rollback("r1")
    assert ((host.current / link).resolve(), host.read("public/media/photos/me.jpg")) == (volume, "me")
