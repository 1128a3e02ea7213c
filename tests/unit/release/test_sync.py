import errno
import os
import random
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from deployer.agent.release.tree import disk
from deployer.client.source.select import Source, from_directory
from deployer.protocol.failure import Failure
from deployer.protocol.files import manifest, sketch
from deployer.protocol.files.entries import DIRECTORY, LINK, Entry, digest_of


@pytest.fixture
def big_app(app, write):
    rng = random.Random(0)
    return write(app, {f"lib/{number % 20}/{number}.php": rng.randbytes(100) for number in range(600)})


@pytest.mark.parametrize(("changes", "round_trips"), [(0, 1), (1, 1), (60, 1), (400, 2)])
def test_only_changes_go_up(changes, round_trips, big_app, site, snapshot):
    site.deploy(from_directory(big_app))
    for file in sorted(big_app.glob("lib/*/*"))[:changes]:
        file.write_text("changed")

    transfer = site.deploy(from_directory(big_app))

    assert transfer[:3] == (changes, 7 * changes, 0)
    assert site.client.turns == round_trips
    assert site.client.bytes_sent < 200 + 60 * changes
    assert site.agent.bytes_sent < (6300 if round_trips == 1 else 17000)
    assert site.progress[-1] == (7 * changes, 7 * changes)
    assert snapshot(site.root()) == snapshot(big_app)


def test_a_first_upload_is_compressed(app, site, write):
    site.deploy(from_directory(write(app, {"big.js": "const a = 1;\n" * 100_000})))
    assert site.client.bytes_sent < 20_000


def test_a_copied_site_needs_no_upload(big_app, site, tmp_path, snapshot):
    site.deploy(from_directory(big_app))
    site.tidy()
    site.path = shutil.copytree(site.path, tmp_path / "copy", symlinks=True)
    site.deploy(from_directory(big_app))
    assert site.client.bytes_sent < 200
    assert snapshot(site.root()) == snapshot(big_app)


def test_the_spare_becomes_the_next_release_and_only_changed_files_get_a_new_mtime(app, site, write):
    site.deploy(from_directory(write(app, {"same": "1", "changed": "1"})))
    for name in "same", "changed":
        os.utime(site.root() / name, (1000, 1000))
    site.tidy()
    spare = site.spare.stat().st_ino
    os.utime(write(app, {"changed": "2"}) / "changed", (1000, 1000))

    site.deploy(from_directory(app))

    assert site.root().stat().st_ino == spare
    assert (site.root() / "same").stat().st_mtime == 1000
    assert (site.root() / "changed").stat().st_mtime > time.time() - 600


@pytest.mark.parametrize("looks", range(0, 24, 3))
def test_an_abandoned_tidy_does_no_harm(looks, app, site, write, snapshot, monkeypatch):
    write(app, {f"lib/{number}": str(number) for number in range(8)})
    site.deploy(from_directory(app))
    site.deploy(from_directory(app))
    site.trees.retire("r1")
    answers = iter([False] * looks + [True])
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", iter(range(1000)).__next__)
        site.trees.tidy(site.live, answers.__next__)
    assert next(answers, "all used") == "all used"

    site.deploy(from_directory(app))

    assert site.client.bytes_sent < 200
    assert snapshot(site.root()) == snapshot(app)


def test_another_tools_release_is_not_relied_on(app, site, write, snapshot):
    write(site.root("20240101"), {"artisan": "other", "vendor/autoload.php": ""})
    site.live = "20240101"
    assert site.trees.owns(site.live, "public") is None
    assert site.trees.strays(site.live) == []
    with pytest.raises(Failure, match="no record of its source"):
        site.trees.clone("copy", site.live)
    site.tidy()
    site.deploy(from_directory(app))
    assert snapshot(site.root()) == snapshot(app)


def test_a_damaged_record_is_told_from_none(app, site, caplog):
    site.deploy(from_directory(app))
    assert site.trees.source("20240101") == {} and not caplog.messages
    (site.spare.parent / "r1.manifest").write_text("damaged")
    assert site.trees.source("r1") == {}
    assert "edits to release r1 are told by their times" in caplog.text


def test_a_preview_names_paths_and_changes_nothing(app, site, write, snapshot):
    def preview():
        return site.talk(from_directory(app), lambda pipe: site.trees.preview(pipe, site.live))

    write(app, {"old/file": "1"})
    assert preview() == (2, 6, 0, ("artisan", "old/file"), ())
    assert not site.path.exists()
    site.deploy(from_directory(app))
    (app / "old").rename(app / "new")
    before = snapshot(site.path)
    assert preview() == (1, 1, 1, ("new/file",), ("old/file",))
    assert snapshot(site.path) == before


def test_a_clone_has_the_source_and_nothing_added_later(app, site, write, snapshot):
    site.deploy(from_directory(write(app, {"public/index.php": "1", "uploads/.gitignore": "*"})))
    shutil.rmtree(site.root() / "uploads")
    (site.root() / "uploads").symlink_to("../../shared/uploads")
    write(site.root(), {"bootstrap/cache/config.php": "secret"})

    site.trees.clone("copy", site.live)

    assert set(snapshot(site.root("copy"))) == {"artisan", "public", "public/index.php", "uploads"}
    assert site.trees.owns("copy", "public/") == ["public/index.php"]
    write(site.root(), {"public/index.php": "2"})
    site.trees.clone("second", site.live)  # As a hook left it. The build refuses one that somebody edited.
    assert (site.root("second") / "public/index.php").read_text() == "2"


def test_strays_are_files_that_appear_after_sealing(app, site, write, tmp_path):
    site.deploy(from_directory(app))
    write(site.root(), {"public/published.js": ""})
    (site.root() / "storage").symlink_to(write(tmp_path / "shared", {"log": ""}))
    site.trees.seal(site.live)
    later = ["storage/upload", "bootstrap/cache/views/1.php", "public/build/assets/old.js", "public/up/\udcff.png"]
    write(site.root(), dict.fromkeys(later, ""))
    assert site.trees.strays(site.live) == ["public/build/assets/old.js", "public/up/\udcff.png"]


def test_retired_releases_go_without_touching_what_they_link_to(app, site, write, tmp_path):
    site.deploy(from_directory(app))
    site.trees.seal(site.live)
    (site.root() / "storage").symlink_to(write(tmp_path / "shared", {"upload": "kept"}))
    site.trees.retire(site.live)
    site.trees.retire("never-made")
    assert not list(site.path.glob("releases/*"))
    site.trees.tidy(None, lambda: False)
    assert not list(site.spare.parent.iterdir())
    assert (tmp_path / "shared/upload").read_text() == "kept"


def test_an_existing_release_is_never_overwritten(app, site):
    site.deploy(from_directory(app))
    with pytest.raises(Failure, match="already exists"):
        site.trees.clone(site.live, site.live)
    assert (site.root() / "artisan").exists()


@pytest.mark.parametrize("text", ["<?PHP", "", "<?php longer"])
def test_a_file_that_changes_during_the_upload_stops_it(text, app, site):
    source = from_directory(app)
    (app / "artisan").write_text(text)
    with pytest.raises(Failure, match="artisan changed while"):
        site.deploy(source)
    assert not [path for path in site.path.rglob("*") if path.name not in ("releases", ".deployer", "trees")]


def test_a_client_that_vanishes_leaves_nothing(app, site):
    with pytest.raises(Failure, match="gone"):
        site.deploy(from_directory(app), client_half=lambda *_: None)
    assert not site.root("r1").exists()


@pytest.mark.parametrize("path", ["link/file", "../file", "dir/../../file", "/file", "dir/..", "missing/file"])
def test_no_path_leads_outside_the_release(path, app, site, tmp_path):
    (tmp_path / "outside").mkdir()
    target = os.fsencode(tmp_path / "outside")
    (app / "link").symlink_to(tmp_path / "outside")
    source = Source(str(app), origins={path: str(app / "artisan")})
    source.entries = {
        "dir": DIRECTORY,
        "link": Entry(LINK, len(target), digest_of(len(target), [target])),
        path: Entry(0o100644, 5, digest_of(5, [b"<?php"])),
    }
    with pytest.raises(Failure, match="cannot be part of a release"):
        site.deploy(source)
    assert not list(tmp_path.rglob("file"))


def space(free_blocks=10**6, inodes=10**6, free_inodes=10**6):
    return SimpleNamespace(f_frsize=4096, f_blocks=10**7, f_bavail=free_blocks, f_files=inodes, f_favail=free_inodes)


@pytest.mark.parametrize(
    ("free", "lack"),
    [
        (space(), ""),
        (space(free_blocks=1000), "needs 7.2 MB, and 4.1 MB are free"),
        (space(free_inodes=900), "needs 1064 inodes, and 900 are free"),
        (space(inodes=0, free_inodes=0), ""),
    ],
)
def test_shortage(free, lack):
    assert disk.shortage(free, 10**6, 1000) == lack


def test_a_full_disk_stops_the_upload_and_keeps_no_spare(app, site, monkeypatch):
    site.deploy(from_directory(app))
    monkeypatch.setattr(os, "statvfs", lambda _: space(free_inodes=3))
    site.tidy()
    assert not site.spare.exists()
    with pytest.raises(Failure, match=r"no space left.*inodes"):
        site.deploy(from_directory(app))
    assert os.listdir(site.path / "releases") == ["r1"]


def test_a_disk_that_fills_up_midway_is_explained(app, site, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fchmod", full)
    with pytest.raises(Failure, match="No space left") as caught:
        site.deploy(from_directory(app))
    assert caught.value.fix == disk.FREE_SPACE
    assert not site.root("r1").exists()


@pytest.mark.parametrize("seed", range(10))
def test_a_sketch_gives_the_exact_difference_or_none(seed):
    rng = random.Random(seed)
    keys = list(sketch.keyed({str(rng.random()): DIRECTORY for _ in range(1000)}))
    for count in 0, 1, 2, 50, 200, 300, 500:
        ours, theirs = keys[count // 2 :], keys[: len(keys) - (count + 1) // 2]
        found = sketch.difference(sketch.summarize(ours), sketch.unpack(sketch.pack(sketch.summarize(theirs))))
        assert found == set(ours) ^ set(theirs) or (found is None and count >= 200)


SAMPLE = Path(__file__).with_name("version-1.manifest")


def test_a_version_1_manifest_opens():
    sample = manifest.load(str(SAMPLE))
    assert sample.files == {
        "app": DIRECTORY,
        "app/a b\n\udcff.php": Entry(0o100644, 5, digest_of(5, [b"<?php"]), 12, 1700000000123456789),
        "link": Entry(LINK, 3, digest_of(3, [b"app"])),
    }
    assert sample.vendor == {"vendor": DIRECTORY}
    assert sample.build == {"tools": "0f"}


def test_a_cut_or_newer_manifest_is_not_relied_on(tmp_path):
    data = SAMPLE.read_bytes()
    for damaged in [data[:length] for length in range(len(data))] + [data.replace(b'"version": 1', b'"version": 2')]:
        (tmp_path / "manifest").write_bytes(damaged)
        assert manifest.load(str(tmp_path / "manifest")) is None


def test_a_manifest_does_not_vouch_for_a_file_changed_in_the_current_tick(tmp_path):
    record = manifest.Manifest()
    record.files = {"settled": Entry(0o100644, 0, "a", 1, 5), "recent": Entry(0o100644, 0, "a", 2, 2**62)}
    record.save(str(tmp_path / "manifest"))
    assert [entry.ctime for entry in manifest.load(str(tmp_path / "manifest")).files.values()] == [5, 0]


@pytest.mark.parametrize("seed", range(5))
def test_a_seal_that_skips_unchanged_directories_misses_no_file(seed, app, site, write):
    rng = random.Random(seed)

    def paths(count):
        return {"/".join([*rng.choices("abc", k=rng.randint(0, 3)), f"{rng.random()}.txt"]) for _ in range(count)}

    site.deploy(from_directory(write(app, dict.fromkeys(paths(40), ""))))
    site.tidy()
    site.deploy(from_directory(write(app, dict.fromkeys(paths(2), ""))))
    write(site.root(), dict.fromkeys(paths(2), ""))
    site.trees.seal(site.live)
    files = {str(path.relative_to(site.root())) for path in site.root().rglob("*") if path.is_file()}
    assert site.trees.sealed(site.live) == files
    assert site.trees.strays(site.live) == []
    later = paths(3) | {"a/new/deep/file"}
    write(site.root(), dict.fromkeys(later, ""))
    assert site.trees.strays(site.live) == sorted(later)


def test_a_seal_with_no_directories_opens(app, site, write):
    site.deploy(from_directory(write(app, {"a/old": ""})))
    write(site.path, {f".deployer/trees/{site.live}.seal": '{"version": 1, "files": ["artisan", "a/old"]}'})
    write(site.root(), {"a/new": ""})
    assert site.trees.strays(site.live) == ["a/new"]


def test_a_spare_that_changes_after_it_was_read_ahead_is_read_again(app, site, write, snapshot):
    site.deploy(from_directory(app))
    site.tidy()
    site.trees.read_ahead()
    site.deploy(from_directory(write(app, {"new": "1"})))
    site.tidy()
    inode = (site.spare / "new").stat().st_ino
    site.trees.read_ahead()
    site.deploy(from_directory(app))
    assert (snapshot(site.root()), (site.root() / "new").stat().st_ino) == (snapshot(app), inode)
