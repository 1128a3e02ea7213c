"""Taking the lock, and refusing now whatever is already known to end badly."""

from __future__ import annotations

import os

from ...protocol import ancestry
from ...protocol.failure import Failure
from ...protocol.releasing import Commit, NextRelease, WaysBack
from ..context import Context
from ..php import app as php
from ..processes import privileges
from ..release import recache
from ..run import Run
from ..site import env_file, history, lock, lost_records, other_tools
from ..site.history import Record
from ..site.paths import Site
from ..site.state import State, Stored
from ..web import beacon
from . import migrate, settings


def take_lock(run: Run) -> None:
    site = run.site
    other_tools.require_release_layout(site)
    if run.action not in ("deploy", "rehearse"):
        run.context.live()
    run.lock = lock_in_turn(run.context, run.state, run.action, run.options.lock_wait)
    run.is_locked = True
    run.previous = site.current()
    _recover(run)
    run.state.even_when_full(lambda: other_tools.take_deployer_lock(site))
    adopted = other_tools.adopt(site, run.history)
    if adopted:
        run.context.note(
            f"Release {adopted.id} was deployed by another tool; its releases are never pruned. "
            "If Forge or Envoyer deploys this site on a push, turn that off: we share no lock with them."
        )
    if run.history.is_damaged:
        with run.tolerating("write the history"):
            run.save_history()
            run.context.note(f"{run.state.damage('history')} It was set aside, and made anew from what is on the disk.")


def lock_in_turn(context: Context, state: State, action: str, wait: float) -> lock.Lock:
    """The first host first: two queued runs that each held some of the hosts would wait for each other."""
    fleet = context.fleet
    said: list[str] = []
    make_state_directory(context.site)
    if wait and fleet.me != fleet.hosts[0]:
        fleet.wait("locked", fleet.hosts[:1])

    def waiting() -> None:
        fleet.check()
        if wait and not said and lock.is_held(state):
            said.append(lock.holder(state))
            context.status(f"Waiting for {said[0]}")

    held = lock.Lock(state, action, context.by, wait, waiting)
    fleet.post("locked")
    return held


def make_state_directory(site: Site) -> None:
    try:
        os.makedirs(site.state, exist_ok=True)
    except PermissionError:
        raise unwritable(site) from None


def unwritable(site: Site) -> Failure:
    account = privileges.user_name(os.geteuid())
    fix = f"On the server, run: sudo install -d -o {account} {site.root}"
    return Failure(f"{account} may not write to {site.root}.", fix)


def _recover(run: Run) -> None:
    journal = run.lock.interrupted
    if journal:
        run.context.note(lock.interruption(journal))
        run.is_lowered = run.lock.found_lowered
        with run.tolerating("clean up after it"):
            beacon.remove_stand_ins(map(run.site.release, run.site.names()))
    if run.lock.found_damaged:
        run.context.note(f"{run.state.damage('journal')} It was set aside. A run may have been cut off.")
    with run.tolerating("put the previous .env back", run.is_rollback):
        env_file.heal(run.context, run.lock)
    for record in run.history.records:
        if record.status == "unfinished":
            record.status = "interrupted"
    lost_records.restore(run.context, run.history)
    with run.tolerating("give the releases a new beacon"):
        recache.renew_lost_beacon(run)


def before_deploy(run: Run) -> None:
    context = run.context
    with run.step("check") as step:
        if not run.is_rehearsal:
            lock.require_unfrozen(run.state)
        env_file.require(run.site)
        if run.previous:
            context.app(run.previous)  # It boots while the files arrive.
        run.state.reserve()
        source = run.fleet.from_client("source", Commit)
        require_no_step_back(context, run.history.find(run.previous), source, run.options.allow_older)
        names = run.site.names()
        known = [*names, *(record.id for record in run.history.records)]
        fallbacks = history.fallbacks(run.history.records, names, run.previous)
        hosts = run.meet("checked", NextRelease(history.next_id(run.options.now, known), fallbacks)).values()
        run.is_first = not any(host.fallbacks for host in hosts)
        run.fallback = history.common([host.fallbacks for host in hosts]) or next(iter(fallbacks), None)
        run.record = Record(max(host.id for host in hosts), by=context.by, created_at=run.options.now, **vars(source))
        run.history.records.append(run.record)
        run.save_history()
        step.summary = f"{run.previous} is live" if run.previous else "nothing is live yet"


def require_no_step_back(context: Context, live: Record | None, source: Commit, allowed: bool) -> None:
    """A hotfix may be live that the source lacks, and queued CI runs can arrive out of order."""
    if allowed or not live or not live.commit or live.commit == source.commit:
        return
    ancestors = context.fleet.from_client("ancestors", ancestry.Ancestors)
    if live.commit[: ancestry.ABBREVIATED] in ancestors.newest:
        return
    removed: ancestry.Removed | None = ancestry.Removed(unknown=ancestors.unknown)
    if not ancestors.unknown:
        removed = context.fleet.ask_client(f"removed {live.commit}", ancestry.FindRemoved(live.commit, live.subject))
    is_older = 0 < (source.committed_at or 0) < (live.committed_at or 0)
    older = f"Commit {(source.commit or '')[:8]} is older than the live one, {live.commit[:8]}. " * is_older
    if removed and removed.refusal:
        raise Failure(older + removed.refusal.message, removed.refusal.fix, removed.refusal.detail)
    if is_older:
        raise Failure(older.rstrip(), "If that is what you want, add --allow-older.")
    if removed and removed.unknown:
        context.note(ancestry.unchecked(live.commit, removed.unknown))


def before_rollback(run: Run) -> None:
    """A rollback is an emergency: neither a freeze nor a poor worker set-up stops it."""
    with run.step("check") as step:
        record = choose_rollback_target(run, run.lock.interrupted)
        run.observations.append(run.context.census.look())
        settings.before_rollback(run, record.id)
        php.trial(run.context.app(record.id), database=False, tables=False, services=False)
        step.summary = f"{record.id} boots"


def choose_rollback_target(run: Run, interrupted: Stored | None) -> Record:
    record = _rollback_target(run, interrupted)
    run.record, run.applied = record, {**migrate.left_applied(run, record.id), **migrate.ran_without_us(run, record.id)}
    if any(run.applied.values()) and not run.options.yes:
        fix = "A rollback never undoes a migration. If that release can run as it is, add --yes."
        raise Failure(migrate.harm(record.id, run.applied), fix)
    return record


def _rollback_target(run: Run, interrupted: Stored | None) -> Record:
    records, names, wanted = run.history.records, run.site.names(), run.options.to
    good = [record.id for record in records if record.status in history.GOOD and record.id in names]
    unknown = [record.id for record in records if record.status == history.UNKNOWN and record.id in names]
    fallbacks = [name for name in history.fallbacks(records, names, run.previous) if name in good]
    earlier = history.earlier(records, names, run.previous)
    if wanted:
        fallbacks = earlier = [wanted] if wanted in good + unknown else []
    is_cut_short = lock.left_unsettled(interrupted, run.previous)
    for likely in (fallbacks if is_cut_short else earlier)[:1]:
        run.context.app(likely)  # It boots while the hosts agree.
    view = WaysBack(run.previous, fallbacks, earlier, is_cut_short)
    record = run.history.find(history.rollback_target(list(run.fleet.meet("checked", view).values())))
    if not record:
        everywhere = " on every host" if len(run.fleet.hosts) > 1 else ""
        what = f"{wanted} is not a good release" if wanted else "There is no earlier good release"
        raise Failure(f"{what}{everywhere}.", "See `invoke releases`.")
    if record.id in unknown and not wanted:
        raise Failure(
            f"The record of release {record.id} was lost, so we cannot tell whether it passed.",
            f"See `invoke releases`. If it is the one you want, add --to {record.id}.",
        )
    if record.id in unknown:
        run.context.note(f"The record of {record.id} was lost: a later migration may have dropped what it needs.")
    if record.id == run.previous and not wanted:
        run.context.note(f"{record.id} is the last good release, and stays live. Roll back again to go further.")
    return record
