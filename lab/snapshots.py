"""A first deploy costs seconds and a copy of its result does not, so a test run deploys it once."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from lab.server import Server
from lab.system import call, locked


def restore_or_build(server: Server, directory: Path, inputs: object, build: Callable[[], object]) -> None:
    """Give the server the site that `inputs` make. The first caller, of any process, builds it on its own server."""
    snapshot = directory / f"site-{sha256(repr([server.image, inputs]).encode()).hexdigest()[:16]}.tar"
    site = server.container.www / "app"
    with locked(snapshot.with_suffix(".lock")):
        if not snapshot.exists():
            build()
            server.wait_until_quiet()
            partial = snapshot.with_suffix(".part")
            call("tar", "--create", "--format=posix", "--acls", "--numeric-owner", "-f", partial, "-C", site, ".")
            partial.rename(snapshot)
            return
    call("tar", "--extract", "--acls", "--numeric-owner", "-f", snapshot, "-C", site)
