"""The other accounts that run the site: PHP-FPM's, and the workers'."""

from __future__ import annotations

import glob
import os
import pwd
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Iterator, NamedTuple

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ..processes.census import UNKNOWN, Observation

if TYPE_CHECKING:
    from ..context import Context

POOL_FILES = ("/etc/php/*/fpm/pool.d/*.conf", "/etc/php-fpm.d/*.conf", "/etc/opt/remi/*/php-fpm.d/*.conf")


class Pool(NamedTuple):
    file: str
    user: str
    listen: str


def pools() -> Iterator[Pool]:
    """PHP-FPM's, from its files. What a file does not say of one is empty."""
    for file in sorted(file for pattern in POOL_FILES for file in glob.glob(pattern)):
        parts = ["", *re.split(r"(?m)^\s*\[(.+?)\]", read_text(file))]
        for name, body in zip(parts[::2], parts[1::2]):
            values = dict(re.findall(r"(?m)^\s*(user|listen)\s*=\s*[\"']?([^\s;\"']+)", body.replace("$pool", name)))
            yield Pool(file, values.get("user", ""), values.get("listen", ""))


def of_site(context: Context, observation: Observation) -> set[int]:
    # A daemon in another language does not boot the app, and has no need of its secrets.
    booting = [worker for worker in observation.workers if worker.basis != UNKNOWN and worker.invocation.is_php]
    uids: set[int | None] = {worker.process.uid for worker in booting}
    slots = [slot for slot in observation.slots if slot.launch.invocation and slot.launch.invocation.is_php]
    uids.update(_uid(slot.user) for slot in slots)
    named = context.config.web_user
    if named and "web" in context.host.roles and _uid(named) is None:
        raise Failure(f"There is no account named {named} on this server.", "Check `web_user` in deploy.toml.")
    if "web" in context.host.roles:
        uids.add(_uid(named) if named else detect_web(context, observation, os.geteuid()))
    return {uid for uid in uids if uid and uid != os.geteuid()}


def detect_web(context: Context, observation: Observation, deployer: int) -> int | None:
    written = [f"{context.site.link}/storage/{name}" for name in ("framework/sessions", "framework/cache/data", "logs")]
    return web_account(_serving(observation), {uid for directory in written for uid in _owners(directory)}, deployer)


def web_account(serving: set[int], wrote_storage: set[int], me: int) -> int | None:
    """Which of the accounts that serve PHP here serves this site. A wrong guess would open it to another site."""
    for candidates in (serving, (serving & wrote_storage) - {me}, serving & {me}):
        if len(candidates) == 1:
            return next(iter(candidates))
    return None


def _uid(name: str) -> int | None:
    with suppress(KeyError):
        return int(name) if name.isdigit() else pwd.getpwnam(name).pw_uid
    return None


def _serving(observation: Observation) -> set[int]:
    """A pool that starts on demand may have no process, so read the files too. Without FPM, Apache runs PHP."""
    uids = {_uid(pool.user) for pool in pools() if pool.user}
    for program in (r"php-fpm: pool", r".*/(apache2|httpd)$"):
        uids.update(process.uid for process in observation.table.values() if re.match(program, process.argv[0]))
        if any(uids):
            break
    return {uid for uid in uids if uid}


def _owners(directory: str) -> set[int]:
    with suppress(OSError), os.scandir(directory) as entries:
        return {entry.stat(follow_symlinks=False).st_uid for entry, _ in zip(entries, range(20))}
    return set()
