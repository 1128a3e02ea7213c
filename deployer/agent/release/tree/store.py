"""The release directories of one site: making them, remembering what they hold, and disposing of them."""

from __future__ import annotations

import errno
import logging
import os
import shutil
import stat
import time
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Callable, Iterator, Mapping

from ....protocol.failure import Failure
from ....protocol.files.entries import Entries, parents
from ....protocol.files.manifest import Manifest, load
from ....protocol.wire import Pipe
from ... import flush
from ...site.presence import is_gone
from . import autoloader, disk, mirror, patch, strays
from . import composer as dependencies
from .patch import Transfer

if TYPE_CHECKING:
    from .ahead import Ahead

__all__ = ["Transfer", "Trees"]
log = logging.getLogger("deployer")
_read_ahead: dict[tuple[int, int], Manifest | None] = {}  # The spare's list, by the file that it came from.


class Trees:
    """Keeps its manifests, the spare tree and retired trees in `<state_dir>/trees`. The caller holds the lock."""

    def __init__(self, releases_dir: str, state_dir: str) -> None:
        self._releases = releases_dir
        self._state = f"{state_dir}/trees"
        self._spare = f"{self._state}/spare"
        self._building: dict[str, Manifest] = {}
        self._sources: dict[str, Entries] = {}
        self.previewed: Entries = {}  # The source that the client listed for `preview`.

    def read_ahead(self) -> None:
        """What `receive` begins with. It needs no lock."""
        with suppress(OSError):
            stamp = self._spare_stamp()
            _read_ahead[stamp] = load(f"{self._spare}.list")

    def _spare_stamp(self) -> tuple[int, int]:
        status = os.stat(f"{self._spare}.list")
        return status.st_ino, status.st_ctime_ns

    def receive(
        self, pipe: Pipe, release: str, base: str | None, meanwhile: Callable[[], None] = disk.carry_on
    ) -> Transfer:
        """Make a release that holds the client's source, and the base's vendor/ if that is intact."""
        with self._begin(release, base) as tree:
            return patch.apply(pipe, tree, meanwhile)

    def preview(self, pipe: Pipe, base: str | None) -> Transfer:
        transfer, self.previewed = patch.preview(pipe, self.source(base) if base else {})
        return transfer

    def source(self, release: str) -> Entries:
        """What a release was made from. Empty for another tool's, and when the record is lost."""
        if release not in self._sources:
            record = self._record(release, "manifest")
            manifest = load(record, with_vendor=False)
            if not manifest and os.path.lexists(record):
                log.warning("Cannot read %s, so edits to release %s are told by their times.", record, release)
            self._sources[release] = manifest.files if manifest else {}
        return self._sources[release]

    def clone(self, release: str, base: str) -> None:
        """Make a release from the source that `base` was made from.

        A file that has changed since comes as it now is. The build's check for edits tells whose change that was.
        """
        if not self.source(base):
            raise Failure(f"Release {base} cannot be copied: there is no record of its source.", "Run a deploy first.")
        with self._begin(release, base) as tree:
            for path in sorted(tree.restore_source()):
                is_shared = any(os.path.islink(f"{self._root(base)}/{part}") for part in (path, *parents(path)))
                file = f"{self._root(base)}/{path}"
                if not (is_shared or is_gone(file)) and stat.S_ISREG(os.lstat(file).st_mode):
                    shutil.copy2(file, f"{tree.root}/{path}")
            tree.restore_vendor()

    def install_dependencies(
        self,
        release: str,
        php: str,
        composer: str | None,
        env: Mapping[str, str],
        timeout: float,
        reuse: bool = True,
        ahead: Ahead | None = None,
    ) -> str:
        """Leave vendor/ as a fresh `composer install` would. What the live release had came along with the tree."""
        manifest = self._manifest(release)
        with _explained(f"Installing the dependencies of release {release}"):
            build, vendor = manifest.build, manifest.vendor
            # Deleting old packages can take as long as installing new ones. Put it off, if there is room for both.
            size = sum(entry.size for entry in vendor.values())
            is_tight = disk.shortage(os.statvfs(self._releases), 4 * size, 4 * len(vendor))
            discard = disk.remove if is_tight else self._discard
            if not reuse:
                manifest.build = {}
            done = dependencies.install(self._root(release), manifest, php, composer, env, timeout, discard, ahead)
            if manifest.build != build or manifest.vendor is not vendor:
                manifest.save(self._record(release, "manifest"))
        return done

    def place_for_ahead(self) -> str:
        """A new directory that is this process's own, and so needs no lock."""
        for directory in self._releases, self._state:
            os.makedirs(directory, exist_ok=True)
        path = f"{self._state}/{os.getpid()}.ahead"
        self._make_directory(path)
        return path

    def rename_autoloader(self, release: str) -> None:
        manifest = self._manifest(release)
        with _explained(f"Renaming the autoloader of release {release}"):
            autoloader.renew_class_names(self._root(release), manifest)
            manifest.save(self._record(release, "manifest"))

    def seal(self, release: str) -> None:
        self._building.pop(release, None)
        with _explained(f"Listing the files of release {release}"):
            strays.seal(self._root(release), self._record(release, "seal"), f"{self._spare}.names")

    def sealed(self, release: str) -> set[str] | None:
        return strays.sealed(self._record(release, "seal"))

    def sealed_at(self, release: str) -> float:
        with suppress(FileNotFoundError):
            return os.stat(self._record(release, "seal")).st_mtime
        return 0

    def strays(self, release: str) -> list[str]:
        """Files that appeared after `seal`. Empty for a release that was never sealed."""
        with _explained(f"Listing the files of release {release}"):
            return strays.find(self._root(release), self._record(release, "seal"))

    def owns(self, release: str, directory: str) -> list[str] | None:
        """The source's files under a directory, by their paths from the top of the release."""
        source, prefix = self.source(release), f"{directory.strip('/')}/".lstrip("/")
        return (
            sorted(path for path in source if path.startswith(prefix) and not source[path].is_dir) if source else None
        )

    def retire(self, release: str) -> None:
        self._building.pop(release, None)
        with _explained(f"Removing release {release}"):
            self._discard(self._root(release))
            for kind in "manifest", "seal":
                disk.remove(self._record(release, kind))

    def tidy(self, live: str | None, should_stop: Callable[[], bool]) -> None:
        """Delete retired trees and copy the live release's source to the spare. Trouble is logged, never raised."""
        next_look = 0.0

        def checkpoint() -> None:
            nonlocal next_look
            if time.monotonic() >= next_look:
                if should_stop():
                    raise disk.Stopped
                next_look = time.monotonic() + 0.005

        self._building.clear()
        try:
            self._empty_bin(checkpoint)
            if live and os.path.exists(self._record(live, "manifest")):
                self._ready_spare(live, checkpoint)
        except disk.Stopped:
            pass
        except (OSError, Failure) as error:
            log.debug("No spare tree is kept: %s", error)
            with suppress(OSError):
                disk.remove(self._spare)

    @contextmanager
    def _begin(self, release: str, base: str | None) -> Iterator[mirror.Mirror]:
        """A private tree, from the spare if there is one. Recorded when the block ends; deleted on any error."""
        root = self._root(release)
        if os.path.lexists(root):
            raise Failure(f"{root} already exists.", "Deploy again.")
        try:
            with _explained(f"Writing release {release}"):
                os.makedirs(self._releases, exist_ok=True)
                manifest = self._plan_spare(base)
                if _is_directory(self._spare):
                    with suppress(OSError):
                        os.rename(self._spare, root)
                disk.remove(f"{self._spare}.list")
                disk.ensure_directory(root, 0o700)
                yield mirror.Mirror(root, manifest, self._root(base or ""), self._make_room)
                manifest.copy_of = ""
                disk.remove(self._record(release, "seal"))
                manifest.save(self._record(release, "manifest"))
                self._building, self._sources[release] = {release: manifest}, manifest.files
        except BaseException:
            with suppress(OSError):
                disk.remove(root)
            raise

    def _plan_spare(self, base: str | None) -> Manifest:
        """What the spare should hold to be a copy of `base`, vouching for what it holds already."""
        held = Manifest()
        with suppress(OSError):
            held = _read_ahead.pop(self._spare_stamp(), None) or load(f"{self._spare}.list") or held
        if held.copy_of == base:
            return held
        wanted = (load(self._record(base, "manifest")) if base else None) or Manifest()
        mirror.adopt(wanted, held)
        wanted.copy_of = base or ""
        return wanted

    def _ready_spare(self, live: str, checkpoint: Callable[[], None]) -> None:
        manifest = self._plan_spare(live)
        if not _is_directory(self._spare):
            self._make_directory(self._spare)

        def leave_as_much_again(size: int, count: int) -> None:
            disk.require_room(self._state, 2 * size, 2 * count)

        tree = mirror.Mirror(self._spare, manifest, self._root(live), leave_as_much_again, checkpoint)
        with suppress(disk.Stopped):
            tree.restore_source()
            tree.restore_vendor()
            flush.unless_stopped(self._spare, checkpoint)  # Now, so that the next deploy need not wait for it.
            time.sleep(0.011)  # One tick of the kernel's clock, after which the manifest can vouch for the last files.
            strays.seal(self._spare, f"{self._spare}.names", f"{self._spare}.names")
        manifest.save(f"{self._spare}.list")

    def _make_directory(self, path: str) -> None:
        """Born in releases/, so that it inherits the same group and default ACL as any release."""
        cradle = self._root(f".{os.path.basename(path)}")
        disk.remove(path)
        disk.ensure_directory(cradle, 0o700)
        try:
            os.rename(cradle, path)
        finally:
            disk.remove(cradle)

    def _discard(self, path: str) -> None:
        """Leave the deleting to `tidy`."""
        try:
            os.makedirs(self._state, exist_ok=True)
            os.rename(path, f"{self._state}/{os.urandom(8).hex()}.retired")
        except OSError:  # A disk too full even for that, or releases/ is a file system of its own.
            disk.remove(path)

    def _make_room(self, size: int, count: int) -> None:
        if disk.shortage(os.statvfs(self._releases), size, count):
            self._empty_bin(disk.carry_on)
            disk.require_room(self._releases, size, count)

    def _empty_bin(self, checkpoint: Callable[[], None]) -> None:
        for name in os.listdir(self._state) if os.path.isdir(self._state) else ():
            release, _, kind = name.rpartition(".")
            orphan = kind in ("manifest", "seal") and is_gone(self._root(release))
            if orphan or kind in ("retired", "partial") or (kind == "ahead" and is_gone(f"/proc/{release}")):
                try:
                    disk.remove(f"{self._state}/{name}", checkpoint)
                except OSError as error:
                    log.warning("Could not delete all of %s/%s: %s", self._state, name, error.strerror)

    def _root(self, release: str) -> str:
        return f"{self._releases}/{release}"

    def _record(self, release: str, kind: str) -> str:
        return f"{self._state}/{release}.{kind}"

    def _manifest(self, release: str) -> Manifest:
        return self._building.get(release) or load(self._record(release, "manifest")) or Manifest()


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = disk.FREE_SPACE if full else "Check that the deploy account can read and write there."
        raise Failure(f"{action} failed: {error.strerror}.", fix, str(error)) from error
