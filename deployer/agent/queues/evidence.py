"""What only `doctor` needs to know of a host."""

from __future__ import annotations

import os
import re
import shlex
import time
from contextlib import suppress
from typing import Iterator, Sequence

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ...protocol.queues import snapshot
from ...protocol.queues.snapshot import Finding
from .. import commands
from ..context import Context
from ..processes import privileges, refusals, restart
from ..processes.census import Observation, Worker
from ..processes.slots import Slot
from ..processes.supervisor import Supervisor
from ..site import access, accounts
from ..site.history import History
from ..site.state import State
from ..steps import own_queue
from ..web import beacon, preload
from ..web.octane import setup
from . import memory, neighbours

RESTART_WINDOW = 600
# A slot whose process is older than this is not restarting often now.
_SETTLED_SECONDS = 120
_RESTART_SCHEDULED = "MESSAGE_ID=5eb03494b6584870a536b337290809b3"
_EXITED = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\S* \w+ exited: (\S+) \(([^;]+);", re.MULTILINE)


def gather(context: Context, observation: Observation, app: snapshot.App | None) -> snapshot.Evidence:
    history = History(State(context.site.state))
    env, cached = context.site.env_file(), app.config_cache if app else None
    return snapshot.Evidence(
        findings=list(_findings(context, observation, history, app.logs if app else [])),
        slots=[_slot(slot, observation) for slot in observation.slots],
        switch_ages=[observation.at - moment for moment, _ in history.switches],
        ram=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        memory=memory.gather(observation),
        env_age=observation.at - os.path.getmtime(env) if env else None,
        config_age=observation.at - os.path.getmtime(cached) if cached else None,
        sqlite_waits=not app or app.sqlite_waits or "begin immediate" in beacon.cached_config(context.site.link),
    )


def _findings(context: Context, observation: Observation, history: History, logs: Sequence[str]) -> Iterator[Finding]:
    host = context.host.ssh
    for id, message, fix in _refusals(context, observation, history):
        yield Finding(id, "warning" if id == "start-limit" else "error", host, message, fix)  # That passes with time.
    for gap in map(context.describe, filter(None, [setup.gap(context.site, observation)])):
        yield Finding("octane-drops-requests", "warning", host, gap.message, gap.fix)
    for obstacle in map(context.describe, preload.obstacles(context, observation.table)):
        yield Finding("preload-stuck", "error", host, obstacle.message, obstacle.fix)
    if sharers := ", ".join(_queue_sharers(context, observation)):
        message = f"This site's Redis queue is also that of {sharers}, so each runs the other's jobs."
        fix = "Give the site that matters less a REDIS_PREFIX of its own, or another REDIS_DB, and deploy it."
        yield Finding("shared-queue", "error", host, message, fix)
    storage = [f"{context.site.link}/storage/{name}" for name in ("logs", "framework/cache/data")]
    for uid in sorted({os.geteuid(), *accounts.of_site(context, observation)}):
        for path in dict.fromkeys(map(os.path.realpath, [*storage, *logs])):
            with suppress(FileNotFoundError, KeyError):  # A log that was just rotated, or a uid with no account.
                if (os.path.isfile(path) or os.path.isdir(path)) and not access.can(uid, path, access.WRITE):
                    account = privileges.user_name(uid)
                    fix = f"Run: sudo setfacl -m u:{account}:rwX {shlex.quote(path)}"
                    yield Finding("unwritable-storage", "error", host, f"{account} cannot write to {path}.", fix)


def _refusals(context: Context, observation: Observation, history: History) -> list[refusals.Refusal]:
    """A deploy forgives a slot that it can start itself. Between deploys nobody does, so that is no excuse here."""

    def can_restart(worker: Worker) -> bool:
        slot = worker.slot
        return privileges.kill_prefix(worker.process) is not None or bool(slot and slot.manager.can_start(slot))

    observation, app = observation.under(context.config.workers.mode), context.app(context.live())
    powers = refusals.Powers(privileges.user_name(os.geteuid()), lambda _: False, lambda _: False, can_restart)
    stamp_works = not (observation.workers and app.boots) or restart.stamp_works(app)
    return refusals.find(observation, context.site.root, powers, stamp_works, [at for at, _ in history.switches])


def _slot(slot: Slot, observation: Observation) -> snapshot.Slot:
    invocation, ceiling = slot.launch.invocation, slot.settings.get("MemoryMax", "")
    is_settled = (
        slot.pid in observation.table and observation.at - observation.table[slot.pid].started > _SETTLED_SECONDS
    )
    exits, window = ([], RESTART_WINDOW) if is_settled else _recent_exits(slot, observation)
    return snapshot.Slot(
        name=slot.name,
        manager=slot.manager.name,
        file=slot.config_file,
        user=slot.user,
        stop_timeout=slot.stop_timeout if slot.stop_timeout != float("inf") else None,
        memory_max=int(ceiling) if ceiling.isdigit() else None,
        respawn_delay=slot.respawn_delay,
        start_limit=slot.start_limit,
        max_time=invocation.number("max-time") if invocation else 0,
        leaves_at_will=bool(invocation and (invocation.is_brief or invocation.number("max-jobs"))),
        exits=exits,
        window=window,
    )


def _recent_exits(slot: Slot, observation: Observation) -> tuple[list[str], float]:
    """How each process ended, and over how many seconds."""
    if isinstance(slot.manager, Supervisor):
        log = read_text(slot.manager.log_file, 1 << 18)
        return _exits_in_log(log, slot.name.partition(":")[2], observation.at - RESTART_WINDOW), RESTART_WINDOW
    restarts, code = int(slot.settings.get("NRestarts", 0)), next(reversed(list(slot.exits.values())), None)
    how = "no known status" if code is None else f"exit status {code}" if code >= 0 else f"signal {-code}"
    if restarts > 2:
        recent = [
            "journalctl",
            "-q",
            "-o",
            "cat",
            f"--since=-{RESTART_WINDOW}s",
            _RESTART_SCHEDULED,
            f"UNIT={slot.name}",
        ]
        logged = commands.run(recent).output.count("Scheduled restart")
        if logged:
            return [how] * logged, RESTART_WINDOW
    # Without the journal, all we know is that they happened since the boot.
    since_boot = (
        observation.at - observation.table[1].started
        if 1 in observation.table
        else time.clock_gettime(time.CLOCK_BOOTTIME)
    )
    return [how] * min(restarts, 10000), max(since_boot, RESTART_WINDOW)


def _exits_in_log(log: str, process: str, since: float) -> list[str]:
    earliest = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(since))
    return [how for moment, name, how in _EXITED.findall(log) if name == process and moment >= earliest]


def _queue_sharers(context: Context, observation: Observation) -> list[str]:
    deployed: list[str] = []
    with suppress(Failure):  # A Redis that cannot be read is a finding of its own.
        deployed = own_queue.other_sites(context, context.app(context.live()))
    return deployed or [f"the site {path}" for path in neighbours.on_our_queue(context.site, observation)]
