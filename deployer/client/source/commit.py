"""Reading the tree of a commit, with its submodules and its LFS files."""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict

from deployer.client.source import directory, git
from deployer.client.source.exclude import Rules
from deployer.client.source.files import Blob, Source
from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import DIRECTORY, LINK, Entry, digest_of, some

_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)
_POINTER_SIZES = range(120, 400)  # Three lines, and perhaps an extension or two.


def add_tree(source: Source, rules: Rules, repository: str, commit: str, inner: str = "", at: str = "") -> list[str]:
    """Add the commit's directory `inner` to the source's directory `at`. Returns what export-ignore left out.

    Both are empty or end in a slash.
    """
    listing = git.run(repository, "ls-tree", "-r", "-t", "-l", "-z", "--full-tree", f"{commit}:{inner}")
    rows = {}
    for row in listing.split("\0")[:-1]:
        facts, _, name = row.partition("\t")
        mode, kind, oid, size = facts.split()
        rows[name if kind == "blob" else f"{name}/"] = (int(mode, 8), kind, oid, size)
    ignored = git.export_ignored(repository, commit, [inner + name for name in rows])

    left_out = []
    for name, (bits, kind, oid, size) in rows.items():
        path = at + name.rstrip("/")
        if "/" in path and path.rpartition("/")[0] not in source.entries:
            continue
        if inner + name in ignored:
            left_out.append(at + name)
        elif not rules.allow(path, kind != "blob"):
            continue
        elif kind == "blob":
            if not size.isdigit():
                raise Failure(f"git cannot read {path} in {repository}.", "Run `git fsck`.")
            source.entries[path] = Entry(LINK if stat.S_ISLNK(bits) else bits, int(size), oid)
            source.origins[path] = Blob(repository, oid)
        else:
            source.entries[path] = DIRECTORY
            if kind == "commit":
                checkout = _submodule(os.path.join(repository, inner, name), oid, path)
                left_out += add_tree(source, rules, checkout, oid, at=f"{path}/")
    return left_out


def _submodule(checkout: str, commit: str, path: str) -> str:
    try:
        git.run(checkout, "cat-file", "-e", f"{commit}^{{commit}}")
        return git.run(checkout, "rev-parse", "--show-toplevel").removesuffix("\n")
    except Failure:
        raise Failure(
            f"The submodule {path} is pinned to {commit[:12]}, which is not on this machine.",
            "Run `git submodule update --init --recursive` with that ref checked out "
            "(in GitHub Actions: `submodules: recursive`).",
        ) from None


def rehash_sha256(source: Source) -> None:
    """Object names serve as our digests, except in a SHA-256 repository."""
    paths = [path for path in source.origins if len(source.entries[path].digest) > 40]
    for path, chunks in zip(paths, source.contents(paths), strict=True):
        entry = source.entries[path]
        source.entries[path] = entry._replace(digest=digest_of(entry.size, chunks))


def resolve_lfs(source: Source) -> None:
    """Put the content from the local LFS store in the place of each committed pointer, and refuse any other pointer."""
    small = [
        path
        for path, entry in source.entries.items()
        if entry.size in _POINTER_SIZES and (path in source.origins or not path.startswith("vendor/"))
    ]
    missing = []
    pointers: dict[str, dict[str, tuple[str, int]]] = defaultdict(dict)
    for path, chunks in zip(small, source.contents(small), strict=True):
        match, origin = _POINTER.fullmatch(b"".join(chunks)), source.origins.get(path)
        if match and isinstance(origin, Blob):
            oid = match[1].decode()
            pointers[origin.repository][path] = (f"{oid[:2]}/{oid[2:4]}/{oid}", int(match[2]))
        elif match:
            missing.append(path)

    for repository, wanted in pointers.items():
        store = _lfs_store(repository)
        objects = _lfs_objects(store, {name for name, _ in wanted.values()})
        for path, (name, size) in wanted.items():
            if name in objects and objects[name].size == size:
                source.entries[path] = Entry(source.entries[path].mode, size, objects[name].digest)
                source.origins[path] = f"{store}/{name}"
            else:
                missing.append(path)
    if missing:
        raise Failure(
            f"The source has Git LFS pointers in the place of files: {some(missing)}.",
            "Run `git lfs pull` for that ref (in GitHub Actions: `lfs: true`), or exclude those files.",
        )


def _lfs_store(repository: str) -> str:
    common = git.run(repository, "rev-parse", "--git-common-dir").removesuffix("\n")
    storage = git.run(repository, "config", "--default", "lfs", "--get", "lfs.storage").removesuffix("\n")
    return os.path.join(repository, common, storage, "objects")


def _lfs_objects(store: str, names: set[str]) -> dict[str, Entry]:
    return directory.read(store, lambda name, is_dir: is_dir or name in names) if os.path.isdir(store) else {}
