import hashlib
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from deployer.client.source import directory
from deployer.client.source.exclude import Rules
from deployer.client.source.select import from_directory, from_git
from deployer.protocol.failure import Failure
from deployer.protocol.files import entries


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_the_committed_tree_arrives_intact(object_format, app, write, commit, site, snapshot):
    write(app, {"odd \n\udcff\t/é.php": "x" * 512, "bin/run": "#!", "empty": "", "big": os.urandom(600_000)})
    (app / "link").symlink_to("/nowhere")
    for path in [app / "artisan", *(path for path in app.rglob("*") if not path.is_symlink())]:
        path.chmod(0o755 if path.is_dir() or path.name == "run" else 0o644)
    expected = snapshot(app)
    head = commit(app, f"--object-format={object_format}")
    write(app, {"artisan": "edited", "new.php": ""})

    source = from_git(app)
    site.deploy(source)

    assert snapshot(site.root()) == expected
    assert (source.commit, source.author, source.subject) == (head, "Zoë", "Add café")
    assert source.committed_at > 1_600_000_000
    assert source.read("artisan") == b"<?php"
    assert source.notes == ["Uncommitted changes were left out: artisan, new.php."]


def test_an_older_ref_brings_its_own_export_ignore(app, write, commit, git):
    attributes = "/tests export-ignore\n/docs/ export-ignore\n*.md export-ignore\nKEEP.md -export-ignore\n"
    write(app, {".gitattributes": attributes, "tests/a": "", "docs/a": "", "app/a.md": "", "KEEP.md": ""})
    commit(app)
    git(app, "tag", "-a", "v1", "-m", "One")
    commit(write(app, {".gitattributes": ""}))

    source = from_git(app, "v1")

    assert source.paths() == [".gitattributes", "KEEP.md", "artisan"]
    assert source.notes == ["Left out by export-ignore: app/a.md, docs/, tests/."]
    assert from_git(app).has("tests/a")


def test_an_app_in_a_subdirectory(tmp_path, write, commit):
    files = {".gitattributes": "*.md export-ignore", "other": "", "apps/web/artisan": "", "apps/web/a.md": ""}
    repository = write(tmp_path / "repository", files)
    commit(repository)
    write(repository, {"other": "edited", "apps/web/new": "", "apps/uncommitted/artisan": ""})
    source = from_git(repository / "apps/web")
    assert source.paths() == ["artisan"]
    assert source.notes == ["Left out by export-ignore: a.md.", "Uncommitted changes were left out: new."]
    with pytest.raises(Failure, match="has no directory apps/uncommitted"):
        from_git(repository / "apps/uncommitted")


def test_submodules_go_up_at_their_pinned_commit(app, tmp_path, write, commit, git, site):
    commit(write(tmp_path / "inner", {"inner.php": "inner"}))
    module = write(tmp_path / "module", {"a.php": "pinned", ".gitattributes": "test export-ignore", "test": ""})
    for repository, name, path in (module, "inner", "lib"), (app, "module", "Modules/Shop"):
        commit(repository)
        git(repository, "submodule", "add", f"../{name}", path)
        commit(repository)
    with pytest.raises(Failure, match="submodule Modules/Shop/lib is pinned") as caught:
        from_git(app)
    assert "git submodule update --init --recursive" in caught.value.fix
    git(app, "submodule", "update", "--init", "--recursive")
    commit(write(app / "Modules/Shop", {"a.php": "newer"}))

    site.deploy(from_git(app))

    assert (site.root() / "Modules/Shop/a.php").read_text() == "pinned"
    assert (site.root() / "Modules/Shop/lib/inner.php").read_text() == "inner"
    assert sorted(os.listdir(site.root() / "Modules/Shop")) == [".gitattributes", ".gitmodules", "a.php", "lib"]


def test_lfs_pointers_are_replaced_or_stop_the_deploy(app, write, commit, site):
    oid = hashlib.sha256(b"picture").hexdigest()
    commit(write(app, {"logo.png": f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 7\n"}))
    for read in from_git, from_directory:
        with pytest.raises(Failure, match=r"LFS pointers.*logo\.png"):
            read(app)
        assert not read(app, exclude=["*.png"]).has("logo.png")
    write(app, {f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": "picture"})
    site.deploy(from_git(app))
    assert (site.root() / "logo.png").read_text() == "picture"


def test_build_output_is_laid_over_the_commit(app, write, commit, site):
    commit(write(app, {".gitignore": "/public/build\n/ssr", "public/index.php": "committed", "public/app.css": "old"}))
    with pytest.raises(Failure, match="public/build is to be included, but does not exist"):
        from_git(app, include=["public/build"])
    built = {"public/build/manifest.json": "{}", "public/build/.env": "", "public/app.css": "new", "ssr/a/b.js": ""}
    write(app, {**built, "public/index.php": "edited", "ssr/other": ""})

    source = from_git(app, include=["./public/build/", "public/app.css", "ssr/a/b.js"])
    site.deploy(source)

    assert {path: (site.root() / path).read_text() for path in source.paths()[2:]} == {
        "public/app.css": "new",
        "public/build/manifest.json": "{}",
        "public/index.php": "committed",
        "ssr/a/b.js": "",
    }
    assert source.notes[0] == "Uncommitted changes were left out: public/index.php."
    for path in "../x", "/etc", ".", ".git":
        with pytest.raises(Failure, match="Cannot include"):
            from_git(app, include=[path])


LOCAL = [".env", ".env.production", ".env.bak", "sub/.env", "database/database.sqlite", "database/database.sqlite-wal"]
LOCAL += ["bootstrap/cache/config.php", "public/hot", "auth.json", "deploy.toml"]
WORKING = ["node_modules/a/b.js", "Modules/A/node_modules/b.js", "storage/logs/a.log", "public/storage/a"]
SHIPPED = [".env.example", ".env.production.encrypted", ".envrc", "vendor/a/b/data.sqlite", "public/node_modules/a.js"]


def test_local_files_never_go_up(app, write, commit):
    write(app, dict.fromkeys([*LOCAL, *WORKING, *SHIPPED, "data/app.db-wal"], ""))
    with closing(sqlite3.connect(app / "scratch")) as database:
        database.execute("create table t (a)")
    (app / "scratch").rename(app / "data/app.db")
    commit(app)

    assert set(from_directory(app).paths()) == {"artisan", *SHIPPED}
    assert set(from_git(app).paths()) == {"artisan", *SHIPPED, *WORKING}
    assert from_git(app).notes[0].startswith("Local files were left out: .env, ")
    assert from_git(app, exclude=["!data/app.db"]).has("data/app.db")
    assert not from_git(app, exclude=["!.env"]).has(".env")


def test_what_is_no_app_is_refused(tmp_path, write, commit):
    plain = write(tmp_path / "plain", {"index.php": ""})
    with pytest.raises(Failure, match="no repository"):
        from_git(plain)
    commit(plain)
    for read in from_git, from_directory:
        with pytest.raises(Failure, match="no artisan file"):
            read(plain)
    for ref in "nope", "--help", "HEAD:index.php":
        with pytest.raises(Failure, match="names no commit"):
            from_git(plain, ref)


def test_the_hash_cache_saves_reading_and_sees_a_disguised_edit(app, monkeypatch):
    def digest():
        return from_directory(app).entries["artisan"].digest

    hashed, digest_of = [], entries.digest_of
    monkeypatch.setattr(entries, "digest_of", lambda *arguments: hashed.append(1) or digest_of(*arguments))
    monkeypatch.setattr(directory, "_SETTLED_NS", 3600 * 10**9)
    first = digest()
    assert (digest(), len(hashed)) == (first, 2), "a file that has just changed is not cached"

    monkeypatch.setattr(directory, "_SETTLED_NS", 0)
    before = (app / "artisan").stat()
    while (app / "artisan").stat().st_ctime_ns >= app.parent.stat().st_ctime_ns:
        app.parent.touch()
    assert (digest(), digest(), len(hashed)) == (first, first, 3)

    (app / "artisan").write_text("<?PHP")
    os.utime(app / "artisan", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest() != first


def test_exclude_patterns_mean_what_they_mean_to_git(tmp_path, write, git):
    names = ["a", "b", "ab", "a.md"]
    paths = [f"{x}/{y}/{z}" for x in names[:2] for y in names[:3] for z in names] + ["ab", "a.md", "a/a.md"]
    root = write(tmp_path / "tree", dict.fromkeys(paths, ""))
    git(root, "init", "-q")
    is_dir = {part: part != path for path in paths for part in (path, *entries.parents(path))}
    rng = random.Random(0)
    parts = [*names, "*", "**", "*.md", "a*", "?", "[ab]", "[!a]", "[a-c]b", r"\a"]
    for _ in range(500):
        patterns = [
            rng.choice(["", "", "/", "!"]) + "/".join(rng.choices(parts, k=rng.randint(1, 3))) + rng.choice(["", "/"])
            for _ in range(rng.randint(1, 3))
        ]
        (root / ".git/info/exclude").write_text("\n".join(patterns))
        answer = subprocess.run(["git", "check-ignore", *is_dir], cwd=root, text=True, capture_output=True)
        assert answer.returncode in (0, 1), answer.stderr
        rules = Rules(patterns)
        left_out = {
            path
            for path in is_dir
            if not all(rules.allow(part, is_dir[part]) for part in (path, *entries.parents(path)))
        }
        assert left_out == set(answer.stdout.split()), patterns


@pytest.mark.parametrize(
    ("patterns", "path", "is_shipped"),
    [
        (["!database"], "database/database.sqlite", False),
        (["!database/**"], "database/database.sqlite", True),
        (["./notes.md"], "notes.md", False),
        (["./notes.md"], "docs/notes.md", True),
        (["*.md"], "new\nline/notes.md", False),
        (["", "# notes.md", "/"], "notes.md", True),
    ],
)
def test_exclude_patterns_at_their_edges(patterns, path, is_shipped):
    assert Rules(patterns).allow(path, False) is is_shipped


@pytest.mark.parametrize("pattern", ["[z-a]", "a\\"])
def test_an_exclude_pattern_that_is_not_valid_is_named(pattern):
    with pytest.raises(Failure, match=r"The exclude pattern .* is not valid"):
        Rules([pattern])


def test_a_repository_that_git_cannot_read_is_not_taken_for_none(app, write, commit):
    assert from_directory(app).notes == []
    commit(write(app, {"storage/app/rates.json": ""}))
    write(app, {".git/index": "damaged"})
    [doubt, _] = from_directory(app, project=app).notes
    assert doubt.startswith(f"git could not read {app}, so the commit or tracked files in storage/ may be missing: ")


def test_programs_that_git_starts_do_not_get_the_ssh_key(app, write, commit, git, tmp_path, monkeypatch):
    commit(write(app, {".gitattributes": "artisan filter=spy\n"}))
    git(app, "config", "filter.spy.clean", f"env >{tmp_path}/seen; cat")
    write(app, {"artisan": "<?PHP"})
    monkeypatch.setenv("DEPLOYER_SSH_KEY", "the-key")
    from_git(app)
    seen = (tmp_path / "seen").read_text()
    assert "PATH=" in seen and "the-key" not in seen


def test_of_a_directorys_storage_only_what_git_has_goes_up(app, write, commit, tmp_path):
    commit(write(app, {"storage/app/rates.json": "", "storage/logs/committed.log": ""}))
    write(app, {"storage/app/upload.jpg": "", "storage/oauth-private.key": ""})
    artifact = shutil.copytree(app, tmp_path / "artifact", ignore=shutil.ignore_patterns(".git"))
    for source in from_directory(app), from_directory(artifact, project=app):
        assert source.paths() == ["artisan", "storage/app/rates.json"]
    assert from_directory(artifact).paths() == ["artisan"]
