"""However a release was made, it equals its source, and no other directory changes."""

import os
import random
import shutil

import pytest

from deployer.client.source.select import from_directory

NAMES = ["a", "b", "c.php", "vendor", "with space", "new\nline", "é", os.fsdecode(b"\xff\xfe"), "-rf", "*", "a.b", "\\"]


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def mutate(rng, root, outside, listing):
    paths = [root / name for name in sorted(listing) if name != "artisan"]
    directories = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    place = rng.choice(directories) / rng.choice(NAMES)
    if paths and rng.random() < 0.3:
        place = rng.choice(paths)
    action = rng.choice(["file", "file", "file", "directory", "directory", "link", "delete", "rename", "mode", "edit"])
    if action == "edit" and files:
        file = rng.choice(files)
        before = file.stat()
        file.chmod(0o600)
        file.write_bytes(rng.randbytes(before.st_size))
        file.chmod(before.st_mode)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif action == "mode" and files:
        rng.choice(files).chmod(rng.choice([0o644, 0o755, 0o600, 0o444, 0o664]))
        if directories[1:]:
            rng.choice(directories[1:]).chmod(rng.choice([0o755, 0o700, 0o775]))
    elif action == "rename" and paths:
        old = rng.choice(paths)
        if not os.path.lexists(place) and old not in place.parents:
            old.rename(place)
    else:
        remove(place)
        if action == "file":
            place.write_bytes(rng.randbytes(rng.choice([0, 1, 20, 20, 512, 3000] * 4 + [300_000])))
        elif action == "directory":
            place.mkdir()
            (place / "a").write_bytes(b"inner")
        elif action == "link":
            place.symlink_to(rng.choice([outside, outside / "a", "..", "nowhere", rng.choice(NAMES)]))


@pytest.mark.parametrize("seed", range(25))
def test_a_release_equals_its_source(seed, app, site, tmp_path, write, snapshot):
    rng = random.Random(seed)
    outside = write(tmp_path / "outside", {"a": "inner", "b": "precious"})

    def disturb(root, times):
        for _ in range(times):
            mutate(rng, root, outside, snapshot(root))

    disturb(app, 15)
    for _ in range(6):
        disturb(app, rng.randrange(6))
        others = [outside, *site.path.glob("releases/*")]
        before = [snapshot(other) for other in others]
        source = from_directory(app)
        planned = site.talk(source, lambda pipe: site.trees.preview(pipe, site.live))

        transfer = site.deploy(source)

        assert snapshot(site.root()) == snapshot(app)
        assert site.root().stat().st_mode & 0o777 == 0o700
        assert all(os.lstat(site.root() / path).st_nlink == 1 for path in source.paths())
        assert [snapshot(other) for other in others] == before
        assert transfer[:3] == planned[:3]

        disturb(site.root(), rng.choice([0, 0, 3]))
        if rng.random() < 0.7:
            site.tidy()
            disturb(site.spare, rng.choice([0, 3]))
        disturb(site.root(), rng.choice([0, 0, 3]))
        if rng.random() < 0.2:
            site.live = f"r{rng.randint(1, site.count)}"
