"""Which processes belong to the site, which release each has loaded, and who would start it again."""

from __future__ import annotations

import os
import re
import time
from typing import NamedTuple, Sequence

from ..site.paths import Site
from . import kinds, privileges, procfs, supervisor, systemd
from .kinds import Invocation, Kind
from .procfs import Process, Table
from .slots import RUNNING, UNSEEN, Launch, Manager, Slot, wrapper_lines

# How a worker's release is known.
SCRIPT, CWD, INFERRED, UNKNOWN = "open script", "cwd", "inferred", "unknown"
SCHEDULER = "the scheduler"
_RESPAWNERS = re.compile(r"runsv$|s6-supervise|supervise$|PM2|monit$|circusd")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_LOOP = re.compile(r"\b(while|until|for)\b")
_QUIET_REFRESH_SECONDS = 2


class Worker(NamedTuple):
    process: Process
    invocation: Invocation
    release: str | None  # None for one that we know only to be older than the switch, or not at all.
    basis: str = SCRIPT
    cwd: str | None = None
    slot: Slot | None = None
    root_pid: int = 0  # The process that the manager started: this one, or its wrapper.
    started_by: str = ""  # Empty when nothing would start it again.

    @property
    def kind(self) -> Kind:
        return self.invocation.kind

    @property
    def user(self) -> str:
        return privileges.user_name(self.process.uid)

    @property
    def is_transient(self) -> bool:
        """Nothing is meant to replace it at once."""
        return not (self.slot and self.slot.respawns) and self.invocation.is_brief

    @property
    def pool(self) -> str:
        """The workers that are counted together."""
        if self.kind is kinds.HORIZON_SUPERVISOR:
            return self.invocation.arguments[0]
        if self.kind is kinds.HORIZON_WORKER:
            return f"{self.invocation.options.get('supervisor')} {self.invocation.options.get('queue')}"
        return self.slot.name if self.slot and not self.is_transient else str(self.invocation)


class Observation(NamedTuple):
    """The site's processes at one moment."""

    at: float
    workers: list[Worker]
    slots: list[Slot]
    table: Table

    def hidden(self) -> list[Slot]:
        """Slots whose process we may not even see, because /proc is mounted with hidepid."""
        if 1 in self.table:
            return []
        me = privileges.user_name(os.geteuid())
        return [slot for slot in self.slots if slot.user != me and slot.state in (RUNNING, UNSEEN) and slot.wanted]

    def php(self) -> str | None:
        """The PHP binary that the workers run, or are set to run."""
        running = [worker.process.argv[0] for worker in self.workers]
        configured = [slot.launch.command.split()[0] for slot in self.slots if not slot.launch.is_wrapped]
        return next((php for php in running + configured if os.access(php, os.X_OK) or "/" not in php), None)


class Census:
    def __init__(self, site: Site, ignored_users: Sequence[str]) -> None:
        self._site, self._ignored = site, ignored_users
        self._running: set[tuple[int, int]] = set()
        self._eager_until = 0.0
        self._earlier_switches: list[tuple[float, str]] = []
        self.reread_managers()

    def reread_managers(self) -> None:
        self._managers: list[Manager] = [*supervisor.find(self._site, procfs.scan()), *systemd.find(self._site)]
        self._refreshed: dict[int, float] = {}
        self._settled: dict[tuple[int, int], Worker | None] = {}
        # A wrapper that several sites share mentions us, and runs another's worker.
        self._foreign: set[str] = set()

    def unread_files(self) -> list[str]:
        """Supervisor's alone: systemd answers for its own."""
        return [
            path for each in self._managers if isinstance(each, supervisor.Supervisor) for path in each.unread_files
        ]

    def silences(self) -> list[str]:
        """Why some of systemd's units, which may be workers that are down, are missing from what `look` gives."""
        return [each.silence for each in self._managers if isinstance(each, systemd.Systemd) and each.silence]

    def look(self) -> Observation:
        now, table = time.time(), procfs.scan()
        found = [(process, kinds.parse_process(process.argv)) for process in table.values()]
        candidates = {process.pid: (process, invocation) for process, invocation in found if invocation}
        self._refresh_managers({process.key for process, _ in candidates.values()}, now)
        live = self._site.switched_at(), self._site.current() or ""
        if live not in self._earlier_switches:
            self._earlier_switches.append(live)
        workers: dict[int, Worker] = {}
        for process, invocation in sorted(candidates.values(), key=lambda pair: (pair[0].ticks, pair[0].pid)):
            parent = candidates.get(process.parent)
            if parent and (not invocation.kind.is_child or invocation.kind is parent[1].kind):
                continue  # A listener's one-job child, or a fork that has not yet become another program.
            if process.key in self._settled:
                worker = self._settled[process.key]
            elif parent and process.parent not in workers:
                worker = None
            else:
                worker = self._identify(process, invocation, table, workers.get(process.parent))
                # One that ends under our eyes seems to have no manager, and we would wait for a pool that never was.
                if worker and not (worker.slot or invocation.kind.is_child) and procfs.has_ended(process):
                    continue
            if worker:
                workers[process.pid] = worker._replace(process=process)
        in_use = [worker.slot for worker in workers.values()]
        slots = [
            slot
            for manager in self._managers
            for slot in manager.slots
            if any(slot is used for used in in_use) or self._is_ours(slot)
        ]
        return Observation(now, list(workers.values()), slots, table)

    def _is_ours(self, slot: Slot) -> bool:
        is_theirs = slot.user in self._ignored or slot.name in self._foreign
        return bool(slot.launch.is_ours and slot.launch.invocation) and not is_theirs

    def _refresh_managers(self, running: set[tuple[int, int]], now: float) -> None:
        # A manager knows an exit code only until it starts the replacement.
        changed, self._running = running != self._running, running
        self._eager_until = now + 1.5 if changed else self._eager_until
        for index, manager in enumerate(self._managers):
            pause = manager.refresh_seconds if now < self._eager_until else _QUIET_REFRESH_SECONDS
            if now - self._refreshed.get(index, 0) >= pause or (changed and manager.refresh_seconds < 1):
                self._refreshed[index] = now
                manager.refresh()

    def _identify(self, process: Process, invocation: Invocation, table: Table, parent: Worker | None) -> Worker | None:
        worker = Worker(process, invocation, None, UNKNOWN, root_pid=process.pid)
        if worker.user in self._ignored or procfs.in_container(process.pid):
            self._settled[process.key] = None
            return None
        if not invocation.kind.is_child:
            worker = self._with_manager(worker, [process, *procfs.ancestors(process, table)])
        launch = worker.slot.launch if worker.slot else None
        is_elsewhere = _is_elsewhere(self._site, invocation.script, launch)
        targets = procfs.links(process.pid) if is_elsewhere else privileges.links(process)
        if targets is None:
            return None if is_elsewhere else self._infer(worker, launch, parent)
        cwd = targets[0] if targets else ""
        script = next((path for path in targets[1:] if re.search(r"/artisan( \(deleted\))?$", path)), None)
        if script:
            release = self._site.release_of(script)
            known = worker._replace(release=release, basis=SCRIPT, cwd=cwd) if release else None
            if known and not known.slot and known.started_by == supervisor.Supervisor.name:
                known = known._replace(slot=self._claim_slot(known))
            if not known and worker.slot and worker.slot.launch.is_wrapped:
                self._foreign.add(worker.slot.name)
            # Its manager's log may not name it yet.
            if not known or known.slot or not known.started_by or time.time() - process.started > 1:
                self._settled[process.key] = known
            return known
        # PHP has not opened its script yet, or has closed it.
        release = self._site.release_of(cwd)
        if release and invocation.script == "artisan":
            return worker._replace(release=release, basis=CWD, cwd=cwd)
        return self._infer(worker._replace(cwd=cwd), launch, parent) if process.in_loop and not is_elsewhere else None

    def _claim_slot(self, worker: Worker) -> Slot | None:
        """For a worker of ours that neither its environment nor the log would place: a vacant slot like it."""
        for slot in (slot for manager in self._managers for slot in manager.slots if self._is_ours(slot)):
            is_vacant = slot.state in (UNSEEN, RUNNING) and not os.path.exists(f"/proc/{slot.pid}")
            if is_vacant and str(slot.launch.invocation) == str(worker.invocation):
                slot.state, slot.pid = RUNNING, worker.root_pid
                return slot
        return None

    def _with_manager(self, worker: Worker, lineage: Sequence[Process]) -> Worker:
        scheduler = next((index for index, process in enumerate(lineage) if index and _is_scheduler(process)), None)
        if scheduler:
            return worker._replace(started_by=_respawner(lineage[1:scheduler]) or SCHEDULER)
        for manager in self._managers:
            found = manager.slot_of(lineage)
            if found:
                slot, root = found
                looping = _respawner(lineage[1 : lineage.index(root) + 1])
                return worker._replace(slot=slot, root_pid=root.pid, started_by=looping or manager.name)
        return worker._replace(started_by=_respawner(lineage[1:]))

    def _infer(self, worker: Worker, launch: Launch | None, parent: Worker | None) -> Worker:
        """A process that entered by `current` has the release that was live when it started."""
        if parent:
            return worker._replace(release=parent.release, basis=UNKNOWN if parent.basis == UNKNOWN else INFERRED)
        script = worker.invocation.script
        route = self._site.route(script)
        # A wrapper that stays may have entered `current` long before it ran PHP.
        if not route and launch and launch.is_ours and worker.root_pid == worker.process.pid:
            route = launch.pinned_to or "current"
        if route == "current":
            live = [release for switched, release in self._earlier_switches if switched < worker.process.started]
            return worker._replace(release=live[-1] if live else None, basis=INFERRED)
        return worker._replace(release=os.path.basename(route), basis=INFERRED) if route else worker


def _is_elsewhere(site: Site, script: str, launch: Launch | None) -> bool:
    """Whether what anyone can read already puts a process in another site."""
    if os.path.isabs(script):
        return not site.route(script) and not site.release_of(os.path.realpath(script))
    return bool(launch and launch.is_elsewhere)


def _is_scheduler(process: Process) -> bool:
    return os.path.basename(process.argv[0]).lower() in ("cron", "crond") or any(
        word.startswith("schedule:") for word in process.argv[:4]
    )


def _respawner(ancestors: Sequence[Process]) -> str:
    for process in ancestors:
        program = os.path.basename(process.argv[0])
        if _RESPAWNERS.match(program):
            return program.split()[0]
        if program in _SHELLS:
            script = wrapper_lines(process.argv[1:], f"/proc/{process.pid}/cwd")
            if _LOOP.search(" ".join([*process.argv[1:], *script])):
                return "a shell loop"
    return ""
