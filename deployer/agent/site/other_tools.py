"""Living beside the tool that deployed this site before, so that it can deploy again."""

from __future__ import annotations

import json
import os
import re
import time

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ...protocol.stored import replace_file
from .history import History, Record
from .paths import Site

_OUR_LOCK = "artisan-deployer"
_DEPLOYERS_TIME = "%Y-%m-%dT%H:%M:%S+0000"
_LINK_DEPTH = 4
_NEVER_SHARED = ("bootstrap/cache/", "vendor/")
_NOT_SEARCHED = ("vendor", "node_modules", ".git")


def require_release_layout(site: Site) -> None:
    is_directory = os.path.isdir(site.link) and not os.path.islink(site.link)
    checkout = site.link if is_directory else site.root
    if is_directory or (os.path.isfile(f"{site.root}/artisan") and not site.current()):
        raise Failure(
            f"{checkout} is a plain checkout, and we need `current` to be a symlink to a release.",
            "Convert it with no downtime:\n"
            f"1. Set `path` to a new directory, such as {site.root}-releases, and create shared/ in it.\n"
            f"2. Link the data: ln -s {checkout}/.env {checkout}/storage <path>/shared/\n"
            "   (give a SQLite database its absolute path as DB_DATABASE in .env).\n"
            '3. Deploy the commit that is live (--ref), with `health.enabled = false` and `workers.mode = "none"`.\n'
            "   A newer one would run all its migrations, drops too, under the old code.\n"
            "4. Point the web server at <path>/current/public. Point the workers, and the scheduler's cron line\n"
            "   (`artisan schedule:run`), at <path>/current/artisan. Turn off the old tool's push-to-deploy.\n"
            "5. Remove those two settings and deploy again.",
        )
    _require_usable_live(site)


def _require_usable_live(site: Site) -> None:
    """A live release may lie anywhere, so long as it is one app, and can be told from ours."""
    name, live = site.current(), os.path.realpath(site.link)
    if not name or os.path.dirname(live) == site.releases:
        return
    if not os.path.isfile(f"{live}/artisan"):
        why = "has no artisan file"
    elif f"{site.root}/".startswith(f"{live}/"):
        why = "holds the site's own directory"
    elif live.startswith(f"{site.releases}/"):
        why = "is only a part of a release"
    elif site.release(name) != live:
        why = f"has the same name as {site.release(name)}"
    else:
        return
    raise Failure(
        f"{site.link} leads to {live}, which {why}, so it cannot be taken over as a release.",
        f"Point `current` at the top of the app, in a directory of its own such as {site.releases}/first. "
        "The web server's root is then current/public.",
    )


def adopt(site: Site, history: History) -> Record | None:
    """Add a live release that we did not make to the history, with those that Capistrano's log vouches for."""
    live = site.current()
    if not live or history.find(live):
        return None
    log = read_text(f"{site.root}/revisions.log")
    vouched = [name for name in re.findall(r"deployed as release (\S+)", log) if name < live]
    for name in [*vouched, live]:
        if os.path.isdir(site.release(name)) and not history.find(name):
            record = record_from_disk(site, name, "inherited", ours=False)
            record.rolled_back = name != live and os.path.exists(f"{site.release(name)}/BAD_RELEASE")
            history.records.append(record)
    history.inherited_links.update(outward_links(site, site.release(live)))
    return history.records[-1]


def record_from_disk(site: Site, name: str, status: str, ours: bool) -> Record:
    commit = re.fullmatch(r"[0-9a-f]{40,64}", read_text(f"{site.release(name)}/REVISION").strip())
    return Record(name, status, commit and commit[0], ours=ours, created_at=os.path.getmtime(site.release(name)))


def outward_links(site: Site, release: str) -> dict[str, str]:
    """Every symlink that leaves the releases: the paths that the other tool shared."""
    links = {}
    for directory, subdirectories, files in os.walk(release):
        for path in (os.path.join(directory, name) for name in subdirectories + files):
            if os.path.islink(path) and site.release_of(os.path.realpath(path)) is None:
                links[os.path.relpath(path, release)] = os.path.realpath(path)
        is_deep = directory[len(release) :].count("/") + 1 >= _LINK_DEPTH
        subdirectories[:] = [] if is_deep else [name for name in subdirectories if name not in _NOT_SEARCHED]
    # Building a release in a shared bootstrap/cache or vendor/ would change the live one.
    return {path: target for path, target in links.items() if not f"{path}/".startswith(_NEVER_SHARED)}


def _deployer_lock(site: Site) -> tuple[str, str | None]:
    """Its path, and who holds it. One in our name is left over, since its writer would hold our own lock too."""
    path = f"{site.root}/.dep/deploy.lock"
    name = read_text(path).strip()
    return path, (name or "someone") if os.path.exists(path) and name != _OUR_LOCK else None


def require_no_deployer_lock(site: Site) -> str:
    path, holder = _deployer_lock(site)
    if holder:
        fix = f"Wait for that deploy. If none is running, use `dep deploy:unlock` or remove {path}."
        raise Failure(f"Deployer's lock is held by {holder}.", fix)
    return path


def take_deployer_lock(site: Site) -> None:
    path = require_no_deployer_lock(site)
    if os.path.isdir(os.path.dirname(path)):
        replace_file(path, f"{_OUR_LOCK}\n".encode(), 0o644)


def drop_deployer_lock(site: Site) -> None:
    path, holder = _deployer_lock(site)
    if not holder and os.path.exists(path):
        os.unlink(path)


def announce(site: Site, record: Record, is_rollback: bool) -> None:
    """Write a release that went live into the other tools' own records."""
    capistrano, deployer = f"{site.root}/revisions.log", f"{site.root}/.dep"
    if is_rollback:
        _append(capistrano, f"{record.by} rolled back to release {record.id}")
        return
    _append(capistrano, f"Branch HEAD (at {record.commit or 'unknown'}) deployed as release {record.id} by {record.by}")
    _append(f"{deployer}/releases", f"{record.id},{record.id}")
    created = time.strftime(_DEPLOYERS_TIME, time.gmtime(record.created_at))
    entry = {"created_at": created, "release_name": record.id, "user": record.by, "target": record.commit or "HEAD"}
    _append(f"{deployer}/releases_log", json.dumps(entry))
    if os.path.exists(f"{deployer}/latest_release"):
        replace_file(f"{deployer}/latest_release", f"{record.id}\n".encode(), 0o644)


def mark_bad(site: Site, release: str, by: str) -> None:
    """Keep Deployer's own rollback away from a release that we rolled back from."""
    if os.path.isdir(f"{site.root}/.dep"):
        line = f"{time.strftime(_DEPLOYERS_TIME, time.gmtime())},{by}\n"
        replace_file(f"{site.release(release)}/BAD_RELEASE", line.encode(), 0o644)


def _append(log: str, line: str) -> None:
    if os.path.exists(log):
        with open(log, "a") as file:
            file.write(line + "\n")
