"""Choosing what goes into a release: a commit, or a directory built elsewhere."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deployer.client.source import commit, directory, git
from deployer.client.source.exclude import SQLITE_COMPANIONS, SQLITE_HEADER, Rules
from deployer.client.source.files import Source
from deployer.protocol.failure import Failure
from deployer.protocol.files.entries import is_within, parents, some

_UNREMARKABLE = (".git", ".gitignore", "deploy.toml")


def from_git(project: Path, ref: str = "HEAD", *, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> Source:
    """The app in `project` as committed, with the build output that `include` names laid over it."""
    source, rules = Source(os.path.realpath(project)), Rules(exclude)
    try:
        repository = git.run(source.directory, "rev-parse", "--show-toplevel").removesuffix("\n")
    except Failure as error:
        fix = "Run this in the app's repository, or deploy a directory with --dir."
        raise Failure(
            f"git finds no repository at {project}.", error.fix if error.__cause__ else fix, error.detail
        ) from None
    inner = git.run(source.directory, "rev-parse", "--show-prefix").removesuffix("\n")
    try:
        name = _describe(source, ref)
    except Failure as error:
        fix = "Check the name, and fetch or commit it first."
        raise Failure(f"{ref!r} names no commit in {repository}.", fix, error.detail) from None
    if inner and not git.run(source.directory, "ls-tree", name):
        raise Failure(f"{ref} has no directory {inner}.", "Commit the app first.")

    is_head = ref == "HEAD" or git.run(repository, "rev-parse", "--revs-only", "HEAD").strip() == name
    with ThreadPoolExecutor(1) as beside:  # In a large repository, each of the two takes a while.
        uncommitted = beside.submit(_uncommitted, source.directory, inner, include) if is_head else None
        ignored = commit.add_tree(source, rules, repository, name, inner)
    commit.rehash_sha256(source)
    _overlay(source, rules, include)
    if ignored:
        source.notes.append(f"Left out by export-ignore: {some(ignored)}.")
    if uncommitted and uncommitted.result():
        source.notes.append(f"Uncommitted changes were left out: {some(uncommitted.result())}.")
    if include and not is_head:
        source.notes.append(f"{some(include)} came from the working directory, which is not at {ref}.")
    return _finish(source, rules, f"{ref} in {project}")


def from_directory(root: Path, *, exclude: Sequence[str] = (), project: Path | None = None) -> Source:
    """A directory as it is, with its vendor/ and assets. Of storage/, only what git has, there or in `project`."""
    source = Source(os.path.realpath(root))
    # Before reading it all: a slip such as `--dir ~` should be answered at once.
    if not os.path.isfile(f"{source.directory}/artisan"):
        raise _not_an_app(str(root))
    stored: set[str] = set()
    checkouts = {os.path.realpath(path) for path in (root, project) if path}
    for checkout in filter(git.is_in_repository, sorted(checkouts)):
        try:
            stored.update(_tracked_in_storage(checkout))
            # Only a checkout of the app says which commit it is; a build directory inside some repository does not.
            if checkout == source.directory and git.run(checkout, "ls-files", "artisan"):
                _describe(source, "HEAD")
        except Failure as error:
            why = (error.detail or error.message).splitlines()[0]
            source.notes.append(
                f"git could not read {checkout}, so the commit or tracked files in storage/ may be missing: {why}"
            )
    rules = Rules(exclude, working_directory=True, tracked=stored)
    source.entries = directory.read(source.directory, rules.allow)
    return _finish(source, rules, str(root))


def credit_to_workflow(source: Source, project: Path) -> None:
    """A downloaded artifact does not say which commit it is, and a late run must still be told from a new one."""
    if source.commit or not os.environ.get("GITHUB_ACTIONS"):
        return
    try:
        origin = from_git(project, os.environ.get("GITHUB_SHA") or "HEAD")
    except Failure as failure:
        fix = "Run actions/checkout first, so that an older commit cannot replace a newer one unnoticed."
        raise Failure("The commit that this directory was built from is not known.", fix, failure.message) from None
    source.commit, source.committed_at = origin.commit, origin.committed_at
    source.author, source.subject = origin.author, origin.subject


def _tracked_in_storage(checkout: str) -> list[str]:
    paths = git.run(checkout, "ls-files", "-z", "--", "storage").split("\0")[:-1]
    return [path for path in paths if not path.startswith(("storage/logs/", "storage/framework/"))]


def _describe(source: Source, ref: str) -> str:
    name = git.run(source.directory, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
    facts = git.run(source.directory, "rev-list", "-1", "--encoding=UTF-8", "--format=%x00%an%x00%ct%x00%s", name, "--")
    _, source.author, time, subject = os.fsencode(facts).decode(errors="replace").split("\0")
    source.commit, source.committed_at, source.subject = name, int(time), subject.strip()
    return name


def _overlay(source: Source, rules: Rules, include: Sequence[str]) -> None:
    wanted = {os.path.normpath(path) for path in include}
    if not wanted:
        return
    for path in wanted:
        if path.split("/")[0] in ("", ".", ".."):
            raise Failure(f"Cannot include {path}.", "Name a path inside the app, such as public/build.")
    above = {parent for path in wanted for parent in parents(path)}

    def allow(path: str, is_dir: bool) -> bool:
        return (is_within(path, wanted) or (is_dir and path in above)) and rules.allow(path, is_dir)

    found = directory.read(source.directory, allow, "include")
    for path in sorted(wanted - found.keys()):
        if os.path.lexists(f"{source.directory}/{path}"):
            fix = "It is excluded, is local to this machine, or lies behind a symlink. Take it out of `include`."
            raise Failure(f"Cannot include {path}.", fix)
        raise Failure(f"{path} is to be included, but does not exist.", "Run the build that makes it first.")
    for path, entry in found.items():
        if path not in above or is_within(path, wanted):
            source.add(path, entry)


def _uncommitted(app: str, inner: str, include: Sequence[str]) -> list[str]:
    included = [f":(exclude,literal){os.path.normpath(path)}" for path in include]
    status = git.run(app, "status", "--porcelain", "-z", "--no-renames", "-unormal", "--", ".", *included)
    return [row[3:].removeprefix(inner) for row in status.split("\0")[:-1]]


def _finish(source: Source, rules: Rules, where: str) -> Source:
    commit.resolve_lfs(source)
    suspects = [path for path, entry in source.entries.items() if rules.may_be_database(path, entry.size)]
    for database in _starting_with(source, suspects, SQLITE_HEADER):
        for path in filter(source.has, [database + suffix for suffix in ("", *SQLITE_COMPANIONS)]):
            source.discard(path)
            rules.withheld.append(path)
    if not source.has("artisan"):
        raise _not_an_app(where)
    withheld = {path for path in rules.withheld if os.path.basename(path) not in _UNREMARKABLE}
    if withheld:
        source.notes.append(f"Local files were left out: {some(list(withheld))}.")
    return source


def _starting_with(source: Source, paths: Sequence[str], header: bytes) -> list[str]:
    found = []
    for path, chunks in zip(paths, source.contents(paths), strict=True):
        if next(chunks).startswith(header):
            found.append(path)
        if path in source.origins:  # git sends one after another, so each has to be read to its end.
            for _ in chunks:
                pass
    return found


def _not_an_app(where: str) -> Failure:
    return Failure(f"{where} has no artisan file, so it is not a Laravel app.", "Deploy from the app's own directory.")
