"""Reading the site's `.env`, and replacing it under the same proof as a deploy."""

from __future__ import annotations

import hashlib
import os
import re
from typing import Any, Sequence

from .. import envfile, sequence
from ..commands import read_text
from ..context import Context
from ..failure import Failure
from ..fleet import CLIENT
from ..run import Options, Run
from ..site import other_tools, shared
from ..site.lock import Lock
from ..site.state import State
from ..steps import build, check, go_live, migrate, prove
from ..wire import Message
from .env_swap import Change, content


def read(context: Context) -> Message:
    path = context.site.env_file()
    return {"path": path, "content": content(path).hex() if path else None}


def for_vite(context: Context) -> Message:
    """The variables that Vite bakes into the assets. They are public: every visitor gets them."""
    values: dict[str, str] = {}
    for name, value in envfile.parse(read_text(shared.require_env(context.site))).items():
        values[name] = re.sub(r"\$\{([\w.]+)\}", lambda found: values.get(found[1], ""), value)
    public = {name: value for name, value in values.items() if name.startswith("VITE_")}
    return {"current": context.site.current(), "variables": public}


def push(context: Context, text: str, secrets: Sequence[str], force: bool, file_only: bool, **options: Any) -> Message:
    context.secrets.extend([*envfile.secrets_in(context.site.env_file()), *envfile.secrets(text), *secrets])
    other_tools.require_release_layout(context.site)
    change = Change(context, text)
    if not force:
        require_harmless(change.old_values, envfile.parse(text))
    # The hosts compare hashes, so that no host's file passes through the others.
    digest = change.old and hashlib.sha256(repr(sorted(change.old_values.items())).encode()).hexdigest()
    hosts = context.fleet.meet("env", {"live": context.site.current(), "digest": digest})
    if len({host["digest"] for host in hosts.values() if host["digest"]}) > 1 and not force:
        raise Failure(
            "The hosts' .env files differ from each other, and this would make them all the same.",
            "See `invoke env-diff`. Push each its own with --only HOST --file-only, then deploy; or add --force.",
        )
    empty = [name for name, host in hosts.items() if not host["live"]]
    if file_only or len(empty) == len(hosts):
        return _write(context, change, options["lock_wait"])
    if empty:
        raise Failure(f"Nothing is live on {', '.join(empty)}.", "Add --file-only, then deploy.")
    return _release(Run(context, "env-push", Options(**options)), change, force)


def require_harmless(old: dict[str, str], new: dict[str, str]) -> None:
    """Catches the commonest slip: pushing a laptop's file."""
    fix = "Check that it is the right file (see `invoke env-diff`). If you mean it, add --force."
    kept = [new.get("APP_KEY"), *new.get("APP_PREVIOUS_KEYS", "").split(",")]
    if old.get("APP_KEY") and old["APP_KEY"] not in kept:
        raise Failure("This would replace APP_KEY, and nothing that was encrypted with it could be read again.", fix)
    if not new.get("APP_KEY") and ("APP_KEY" in new or not old):
        raise Failure("APP_KEY is empty or missing.", "Set it to what `php artisan key:generate --show` prints.")
    is_debugging = [values.get("APP_DEBUG", "").lower() in ("true", "(true)", "1") for values in (old, new)]
    if is_debugging == [False, True]:
        raise Failure("This would turn on APP_DEBUG, which shows your secrets on error pages.", fix)


def _write(context: Context, change: Change, lock_wait: float) -> Message:
    check.make_state_directory(context.site)
    lock = Lock(State(context.site.state), "env-push", context.by, lock_wait, context.fleet.check)
    try:
        change.stage()
        context.fleet.commit()
        change.install()
    finally:
        change.clean_up()
        lock.release(context.note)
    return {"written": change.path, "backup": change.backup, "current": context.site.current()}


def _release(run: Run, change: Change, force: bool) -> Message:
    def steps(run: Run) -> None:
        try:
            _go_live(run, change, force)
        except BaseException:
            if not run.has_switched:
                change.undo()
            raise

    def go_back(run: Run) -> None:
        with run.tolerating("put the previous .env back"):
            change.undo()
        sequence.go_back(run)

    try:
        return sequence.conduct(run, steps, go_back)
    finally:
        if run.is_locked:
            change.clean_up()


def _go_live(run: Run, change: Change, force: bool) -> None:
    """The live release's source again, built against the new file. No migration runs."""
    live = run.history.find(run.previous)
    assert live
    change.stage()
    try:
        shared.require_env(run.site)
    except Failure:  # A file that Laravel cannot read is what this push is to mend.
        change.install()
    source = {name: getattr(live, name) for name in ("commit", "author", "subject", "committed_at")}
    run.fleet.on_post({"name": "source", "host": CLIENT, "data": source})
    check.before_deploy(run)
    link = f"{run.site.release(run.record.id)}/.env"
    with run.step("upload") as step:
        try:
            run.trees.clone(run.record.id, live.id)
        except Failure as failure:
            raise Failure(failure.message, "Add --file-only, then deploy.", failure.detail) from None
        prove.require_restartable_workers(run)
        build.link_shared(run)
        _point(link, change.path if change.is_installed else change.staged)
        step.summary = f"a copy of {live.id}, with the new .env"
    build.build(run)
    migrate.agree(run)
    if run.pending:
        raise Failure(
            f"With the new .env, the database lacks {len(run.pending)} of the app's migrations.",
            "Check the DB_ settings. To move to that database, add --file-only, then deploy.",
        )
    if not force:
        _require_same_queue(run, live.id)
    change.install()
    _point(link, change.path)
    if change.backup:
        run.context.note(f"The previous .env is kept as {change.backup}.")
    go_live.switch(run, run.record.id)
    go_live.check_health(run)
    prove.restart_and_prove(run, run.record.id)


def _require_same_queue(run: Run, live: str) -> None:
    if not run.context.app(live).boots:
        return
    old, new = (run.context.app(release).ask("extras/env:queue") for release in (live, run.record.id))
    moved = sorted(part for part in {*old, *new} if old.get(part) != new.get(part))
    if moved and old.get("driver") not in ('"sync"', '"null"'):
        raise Failure(
            f"This changes the queue's {' and '.join(moved)}, so the jobs that wait there now would never run.",
            "Redis's prefix follows APP_NAME unless REDIS_PREFIX is set. "
            "If the queue is meant to move, let it run empty, then add --force.",
        )


def _point(link: str, target: str) -> None:
    os.unlink(link)
    os.symlink(target, link)
