"""Moving data out of a release while the app uses it: no path stops working, and no write is lost."""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
import stat
from contextlib import suppress
from typing import Callable, Iterator

from ...protocol.failure import Failure
from . import access

OURS = ".deployer"  # How the name of anything that we leave among the app's files begins.
_AT_CWD, _RENAME_EXCHANGE = -100, 2


class CannotMove(Failure):
    def __init__(self, path: str, why: str, code: int | None = None) -> None:
        super().__init__(
            f"{path} is data inside a release, and cannot be moved safely while the site runs ({why}).",
            "Run `php artisan down` and stop the workers. Move it (a database with its -wal and -shm files) into the "
            "site's shared/ directory, and leave a symlink in its place. Start the site, and deploy again.",
        )
        self.why, self.code = why, code


def exchange(one: str, other: str) -> None:
    import ctypes

    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if not rename or rename(_AT_CWD, os.fsencode(one), _AT_CWD, os.fsencode(other), _RENAME_EXCHANGE):
        code = ctypes.get_errno() if rename else errno.ENOSYS
        raise OSError(code, os.strerror(code), one)


def move_in_use(path: str, home: str) -> None:
    """Swap something with a link to its new place in one step, so that its old path never stops working."""
    if not _is_placeholder(home):
        os.symlink(home, home)
    try:
        exchange(path, home)
    except OSError as error:
        os.unlink(home)
        raise CannotMove(path, os.strerror(error.errno or 0), error.errno) from error


def move_out(directory: str, home: str, is_spare: Callable[[str], bool], may_copy: bool = True) -> None:
    """The same for a directory whose new place may exist, or be on another disk. See `clashes` first.

    Without `may_copy`, it is not copied merely because we may not move it.
    """
    anchor_links(directory)
    os.makedirs(os.path.dirname(home), exist_ok=True)
    with suppress(OSError):
        os.rmdir(home)
    if not os.path.exists(home):
        try:
            return move_in_use(directory, home)
        except CannotMove as refusal:
            if refusal.code != errno.EXDEV and not (may_copy and refusal.code == errno.EACCES):
                raise
    _Merge(is_spare).run(directory, home)


def anchor_links(directory: str) -> None:
    """A relative link that leads out of it would lead elsewhere after a move."""
    for parent, folders, files in os.walk(directory):
        for link in filter(os.path.islink, (f"{parent}/{name}" for name in folders + files)):
            target = os.readlink(link)
            climbs_out = (
                os.path.normpath(os.path.join(os.path.relpath(parent, directory), target)).split("/")[0] == ".."
            )
            if climbs_out:
                try:
                    twin(link, link)
                except OSError as error:
                    raise CannotMove(directory, f"{error.strerror}: the relative link {link}") from error


class _Merge:
    """Fills the new place, swaps the directory with a link, and then passes on what the app did meanwhile."""

    def __init__(self, is_spare: Callable[[str], bool]) -> None:
        self._is_spare = is_spare
        self._given: dict[str, tuple[int, int, int]] = {}
        self._spare: set[str] = set()

    def run(self, directory: str, home: str) -> None:
        aside = beside(directory)
        os.symlink(home, aside)
        try:
            self._fill(directory, home)
            exchange(directory, aside)
        except OSError as error:
            os.unlink(aside)
            self._take_back()  # They would clash with the app's later changes, or outlive its deletions.
            raise CannotMove(directory, f"{error.strerror}: {error.filename}") from error
        self._empty(aside, home)
        self._take_back()  # What is left of them, the app deleted meanwhile.

    def _fill(self, directory: str, home: str) -> None:
        make_like(home, directory)
        for item in list(os.scandir(directory)):
            place = f"{home}/{item.name}"
            with suppress(FileNotFoundError):
                if item.is_dir(follow_symlinks=False):
                    with suppress(CannotMove):
                        if not os.path.exists(place):
                            move_in_use(item.path, place)
                            continue
                    self._fill(item.path, place)
                elif not os.path.lexists(place):
                    before = version(item.stat(follow_symlinks=False))
                    twin(item.path, place)
                    self._given[place] = before
                    if not os.path.islink(place) and not os.path.samefile(item.path, place) and is_sqlite(place):
                        raise OSError(errno.EBUSY, "a database in use cannot be copied", item.path)
                elif self._is_spare(item.path):
                    self._spare.add(place)

    def _empty(self, aside: str, home: str) -> None:
        make_like(home, aside)
        for item in list(os.scandir(aside)):
            place = f"{home}/{item.name}"
            before = self._given.pop(place, None)
            if item.is_dir(follow_symlinks=False):
                self._empty(item.path, place)
                continue
            if version(item.stat(follow_symlinks=False)) != before if before else not os.path.lexists(place):
                twin(item.path, place)
            if before or place in self._spare or is_same(item.path, place):
                with suppress(OSError):
                    os.unlink(item.path)
        with suppress(OSError):
            os.rmdir(aside)

    def _take_back(self) -> None:
        for place in self._given:
            with suppress(FileNotFoundError):
                os.unlink(place)


def clashes(path: str, home: str, is_expendable: Callable[[str], bool]) -> Iterator[str]:
    """The files at or under `path` for which `home` holds something else."""
    if not os.path.exists(home) or is_expendable(path) or is_same(path, home):
        return
    if os.path.isdir(path) and os.path.isdir(home) and not os.path.islink(path):
        for name in sorted(os.listdir(home)):
            if os.path.lexists(f"{path}/{name}"):
                yield from clashes(f"{path}/{name}", f"{home}/{name}", is_expendable)
    else:
        yield path


def is_same(one: str, other: str) -> bool:
    try:
        filecmp.clear_cache()
        return os.path.samefile(one, other) or filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def is_sqlite(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def twin(file: str, place: str) -> None:
    """Put a file in a second place, whole or not at all: as a hard link, or as a copy where that is not allowed."""
    staged = beside(place)
    try:
        if os.path.islink(file):
            os.symlink(os.path.realpath(file), staged)
        else:
            try:
                os.link(file, staged)
            except OSError:
                shutil.copy2(file, staged)
                _open_to_owner(staged, file, access.READ | access.WRITE)
        os.replace(staged, place)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(staged)


def make_like(directory: str, model: str) -> None:
    """Make a missing directory, and those above it, as open to the app as `model` and those above that."""
    if not os.path.isdir(directory):
        make_like(os.path.dirname(directory), os.path.dirname(model))
        os.makedirs(directory, exist_ok=True)
        os.chmod(directory, stat.S_IMODE(os.stat(model).st_mode) | 0o700 | os.stat(directory).st_mode & stat.S_ISGID)
        _open_to_owner(directory, model, access.READ | access.WRITE | access.ENTER)


def open_like(file: str, model: str) -> None:
    """Give a new version of a file the permissions of the one that it replaces."""
    shutil.copystat(model, file)
    os.utime(file)
    _open_to_owner(file, model, access.READ | access.WRITE)


def beside(path: str) -> str:
    return f"{os.path.dirname(path)}/{OURS}-{os.urandom(6).hex()}"


def _open_to_owner(path: str, model: str, wanted: int) -> None:
    with suppress(KeyError):  # An owner that has no account.
        access.grant(os.stat(model).st_uid, path, wanted)


def _is_placeholder(home: str) -> bool:
    """Left by a run that was killed just before its swap."""
    return os.path.islink(home) and os.readlink(home) == home
