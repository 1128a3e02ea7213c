"""Reading the site's `.env`, and replacing it under the same proof as a deploy."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress

from ...protocol import env_edits, envfile
from ...protocol.calls import CLIENT, Post
from ...protocol.cuts import read_text
from ...protocol.env import EnvFiles, EnvWritten, PushEnv, ReadEnv, ReadViteVariables, ViteVariables
from ...protocol.failure import Failure
from ...protocol.releasing import Commit, RunResult
from .. import sequence
from ..context import Context
from ..php import settings as php
from ..release import losses
from ..run import DEPLOYED, UNPROVEN, Run
from ..site import env_file, other_tools, shared
from ..site.env_swap import Change, content, last_replaced, standing
from ..site.lock import Lock
from ..site.paths import Site
from ..site.state import State
from ..steps import build, causes, check, go_live, migrate, own_queue, prove, rehearse, settings
from . import answers


@answers(ReadEnv)
def read(context: Context, request: ReadEnv) -> EnvFiles:
    site, present = context.site, standing(context.site)
    if env_file.is_unproven(site):
        context.note(f"{env_file.UNPROVEN} That is the one used here.")
    files = EnvFiles(None if present is None else present.hex())
    now, pushed = _hashes((present or b"").decode(errors="replace")), State(site.state).read("pushed") or {"values": {}}
    files.unpushed = sorted({name for name, _ in now.items() ^ pushed["values"].items()})
    if request.with_previous:
        backup, path = last_replaced(site), env_file.standing(site)
        files.is_edited = bool(path and os.path.getmtime(path) > os.path.getmtime(backup))
        files.previous = content(backup).hex()
    return files


def _hashes(text: str) -> dict[str, str]:
    settings = [entry for entry in envfile.entries(text) if entry.is_setting]
    return {entry.name: hashlib.sha256(f"{entry.name}={entry.value}".encode()).hexdigest() for entry in settings}


@answers(ReadViteVariables)
def for_vite(context: Context, _: ReadViteVariables) -> ViteVariables:
    values = envfile.expanded(envfile.parse(read_text(env_file.require(context.site))))
    public = {name: value for name, value in values.items() if name.startswith(envfile.ASSET_PREFIXES)}
    return ViteVariables(context.site.current(), public)


@answers(PushEnv)
def push(context: Context, request: PushEnv) -> RunResult | EnvWritten:
    result = _push(context, request)
    is_replaced = isinstance(result, EnvWritten) or result.report.outcome in (DEPLOYED, UNPROVEN)
    # Machines that remember nothing, as CI runners, share this memory of what they have seen.
    if is_replaced and isinstance(request.text, str) and context.fleet.me in request.blind:
        with suppress(OSError):
            State(context.site.state).write("pushed", {"values": _hashes(request.text)}, 0o600)
    return result


def _new_content(site: Site, text: str | dict[str, str | None] | None) -> bytes:
    if text is None:
        return content(last_replaced(site))
    if isinstance(text, dict):
        text = env_edits.apply((standing(site) or b"").decode(errors="surrogateescape"), text)
    return text.encode(errors="surrogateescape")


def _push(context: Context, request: PushEnv) -> RunResult | EnvWritten:
    text, force = request.text, request.force
    other_tools.require_release_layout(context.site)
    change = Change(context, _new_content(context.site, text))
    context.secrets.extend([*envfile.secrets(change.old_text), *envfile.secrets(change.text)])
    if hashlib.sha256(change.old or b"").hexdigest() != request.checked[context.fleet.me]:
        raise Failure(f"{change.path} changed just now.", "See `invoke env-diff`, and push again.")
    values = envfile.parse(change.text, "The previous .env" if text is None else ".env")
    if not force:
        require_harmless(envfile.values(change.old_text), values)
    hosts = context.fleet.meet("env", context.site.current())
    empty = [name for name, live in hosts.items() if not live]
    if request.file_only or len(empty) == len(hosts):
        return _write(context, change, force, request.options.lock_wait)
    if empty:
        raise Failure(f"Nothing is live on {', '.join(empty)}.", "Add --file-only, then deploy.")
    return _release(Run(context, "env-push", request.options), change, force)


def require_harmless(old: dict[str, str], new: dict[str, str]) -> None:
    """Catches the commonest slip: pushing a laptop's file."""
    fix = "If you push a file, check that it is the right one (see `invoke env-diff`). If you mean it, add --force."
    kept = [new.get("APP_KEY"), *new.get("APP_PREVIOUS_KEYS", "").split(",")]
    if old.get("APP_KEY") and old["APP_KEY"] not in kept:
        raise Failure("This would replace APP_KEY, and nothing that was encrypted with it could be read again.", fix)
    if not new.get("APP_KEY") and ("APP_KEY" in new or not old):
        raise Failure("APP_KEY is empty or missing.", "Set it to what `php artisan key:generate --show` prints.")
    is_debugging = [values.get("APP_DEBUG", "").lower() in ("true", "(true)", "1") for values in (old, new)]
    if is_debugging == [False, True]:
        raise Failure("This would turn on APP_DEBUG, which shows your secrets on error pages.", fix)


def _write(context: Context, change: Change, force: bool, lock_wait: float) -> EnvWritten:
    check.make_state_directory(context.site)
    lock = Lock(State(context.site.state), "env-push", context.by, lock_wait, context.fleet.check)
    try:
        env_file.heal(context, lock)
        change.stage()
        context.fleet.commit()
        change.install()
        if force:
            settings.record_acceptance(context, change.text)
    finally:
        env_file.clean_up(change.path)
        lock.release(context.note)
    return EnvWritten(change.path, change.backup, context.site.current())


def _release(run: Run, change: Change, force: bool) -> RunResult:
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
        return sequence.conduct(run, causes.named(steps), go_back)
    finally:
        if run.is_locked:
            env_file.clean_up(change.path)


def _go_live(run: Run, change: Change, force: bool) -> None:
    """The live release's source again, built against the new file. No migration runs."""
    live = run.history.find(run.previous)
    assert live
    change.stage()
    try:
        env_file.require(run.site)
    except Failure:  # A file that Laravel cannot read is what this push is to mend.
        change.install()
    run.fleet.on_post(Post("source", CLIENT, Commit(live.commit, live.author, live.subject, live.committed_at)))
    check.before_deploy(run)
    run.record.copy_of = live.code
    directory = run.site.release(run.record.id)
    with run.step("upload") as step:
        try:
            run.trees.clone(run.record.id, live.id)
        except Failure as failure:
            raise Failure(failure.message, "Add --file-only, then deploy.", failure.detail) from None
        prove.require_restartable_workers(run)
        build.link_shared(run)
        shared.link(directory, ".env", change.path if change.is_installed else change.staged)
        step.summary = f"a copy of {live.id}, with the new .env"
    run.options.skip_rehearsal = force
    build.build(run)
    migrate.agree(run)
    _require_migrated(run, live.id)
    own_queue.require(run, force, "--force")
    if not force:
        _require_no_loss(run, live.id)
        rehearse.code(run)
        rehearse.pages_and_worker(run)
    change.install()
    shared.link(directory, ".env", change.path)
    if change.backup:
        run.context.note(f"The previous .env is kept as {change.backup}.")
    go_live.switch(run, run.record.id)
    go_live.check_health(run)
    prove.restart_and_prove(run, run.record.id)
    own_queue.claim(run)


def _require_migrated(run: Run, live: str) -> None:
    """What is pending for the live release as well, such as a removal that was put off, is not the new file's doing."""
    lacking = {migration.name for migration in run.pending}
    with suppress(Failure):
        lacking &= set(php.migrations_ran(run.context.app(live)) if lacking else [])
    if lacking:
        raise Failure(
            f"With the new .env, the database lacks {len(lacking)} of the app's migrations.",
            "Check the DB_ settings. To move to that database, add --file-only, then deploy.",
        )


def _require_no_loss(run: Run, live: str) -> None:
    context, feeds = run.context, losses.fleet_feeds(run.context, run.observations[-1])
    old, new = context.app(live), context.app(run.record.id)
    lost = losses.find(context, old, new, feeds) or losses.of_default_queue(old, new)
    if lost:
        raise settings.refusal(lost, "If you mean it, add --force.")
