"""Which processes belong to the site, which release each has loaded, and who would start it again."""

from __future__ import annotations

import os
import re
import time
from typing import Container, NamedTuple, Sequence

from ..site.paths import Site
from ..web.octane import marks
from . import kinds, privileges, procfs, supervisor, systemd, upkeep
from .command_lines import CommandLines, is_outside
from .kinds import Invocation, Kind
from .procfs import Process, Table
from .slots import RUNNING, UNSEEN, Launch, Manager, Slot, is_called

# How a worker's release is known.
SCRIPT, CWD, INFERRED, UNKNOWN = "open script", "cwd", "inferred", "unknown"
SCHEDULER = "the scheduler"
_QUIET_REFRESH_SECONDS = 2
# By then a process has opened its script, and its manager has named it to us.
_SETTLED_SECONDS = 3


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

    def is_behind(self, release: str) -> bool:
        return self.release != release and self.basis != UNKNOWN

    @property
    def is_transient(self) -> bool:
        """Nothing is meant to replace it at once."""
        return not (self.slot and self.slot.respawns) and self.invocation.is_brief

    @property
    def works_a_queue(self) -> bool:
        """Also a package's consumer that is built on Laravel's worker, and so has its signal handlers."""
        return self.kind.takes_jobs or (not self.kind.is_known and self.invocation.is_php and self.process.in_loop)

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
    one_offs: Sequence[Worker] = ()
    failing: frozenset[str] = frozenset()  # Slots whose last exit was a crash. A slot's own fields move on.

    def runs(self, kind: Kind) -> bool:
        """Or should, and is down."""
        return any(each.kind is kind for each in self.workers) or any(
            each.kind is kind and each.wanted for each in self.slots
        )

    def under(self, mode: str) -> Observation:
        """What a deploy moves with that `workers.mode`."""
        if mode != "none":
            return self
        slots = [slot for slot in self.slots if not (slot.kind and slot.kind.is_for_queues)]
        return self._replace(workers=[worker for worker in self.workers if not worker.kind.is_for_queues], slots=slots)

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
        found = filter(kinds.is_php, running + configured)
        return next((php for php in found if os.access(php, os.X_OK) or re.fullmatch(r"[\w.-]+", php)), None)


class Census:
    def __init__(self, site: Site, ignored_users: Sequence[str], ignored_commands: Sequence[str] = ()) -> None:
        self._site, self._ignored, self._ignored_commands = site, ignored_users, ignored_commands
        self._command_lines = CommandLines(site)
        self._used_slots: set[str] = set()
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
        if not self._refreshed:  # The managers name the processes whose titles say nothing.
            self._refresh_managers(self._running, time.time())
        now, table = time.time(), procfs.scan()
        for key in self._command_lines.read(table):
            self._settled.pop(key, None)
        found = [(each, self._command_lines.of(each) or self._launched_as(each, table)) for each in table.values()]
        candidates = {process.pid: (process, each) for process, each in found if each and each.kind.is_known}
        others = [(process, each) for process, each in found if each and not each.kind.is_known]
        others = [pair for pair in others if not _descends_from({os.getpid(), *candidates}, pair[0], table)]
        self._refresh_managers({process.key for process, _ in [*candidates.values(), *others]}, now)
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
            if worker and not self._is_exempt(invocation, worker.slot):
                worker = worker._replace(process=process)
                workers[process.pid] = (
                    marks.as_served(self._site, worker, table) if worker.kind is kinds.OCTANE else worker
                )
        unknown = [worker for pair in others if (worker := self._identify_unknown(*pair, table))]
        workers.update((worker.process.pid, worker) for worker in unknown if worker.slot)
        one_offs = [worker for worker in unknown if not (worker.slot or _descends_from(workers, worker.process, table))]
        self._used_slots.update(worker.slot.name for worker in unknown if worker.slot)
        self._command_lines.follow(worker.process for worker in workers.values())
        in_use = [worker.slot for worker in workers.values()]
        slots = [
            slot
            for manager in self._managers
            for slot in manager.slots
            if any(slot is used for used in in_use) or self._is_ours(slot) or slot.name in self._used_slots
        ]
        failing = frozenset(slot.name for slot in slots if slot.has_crashed)
        return Observation(now, list(workers.values()), slots, table, one_offs, failing)

    def _launched_as(self, process: Process, table: Table) -> Invocation | None:
        """For one that had its new title before we first looked."""
        for slot in (slot for manager in self._managers for slot in manager.slots if slot.pid == process.pid):
            is_still_the_manager = supervisor.is_supervisord(process) or systemd.is_about_to_start(process)
            if process.argv[0] and not (is_still_the_manager or slot.launch.is_wrapped) and self._is_ours(slot):
                # Supervisor's log may name a pid from before the last boot.
                found = slot.manager.slot_of([process, *procfs.ancestors(process, table)])
                return slot.launch.invocation if found and found[0] is slot else None
        return None

    def _is_exempt(self, invocation: Invocation, slot: Slot | None) -> bool:
        return is_called(self._ignored_commands, invocation, slot)

    def _is_ours(self, slot: Slot) -> bool:
        is_theirs = slot.user in self._ignored or slot.name in self._foreign
        invocation = slot.launch.invocation
        if is_theirs or not (slot.launch.is_ours and invocation) or self._is_exempt(invocation, slot):
            return False
        return invocation.kind.is_known or upkeep.keeps_alive(slot, invocation.kind.command)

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
        is_elsewhere = is_outside(self._site, invocation.script, launch)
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

    def _identify_unknown(self, process: Process, invocation: Invocation, table: Table) -> Worker | None:
        """With a slot if it is kept alive, and without one if it is a one-off."""
        if process.key in self._settled:
            settled = self._settled[process.key]
            return settled and settled._replace(process=process)
        worker = Worker(process, invocation, None, UNKNOWN, root_pid=process.pid)
        lineage = [process, *procfs.ancestors(process, table)]
        found = None
        if worker.user not in self._ignored and not procfs.in_container(process.pid):
            managed = self._with_manager(worker, lineage)
            slot = managed.slot
            is_kept = (
                slot and upkeep.keeps_alive(slot, invocation.kind.command) and upkeep.ends_with_it(lineage, slot.pid)
            )
            found = None if self._is_exempt(invocation, slot) else self._place(managed if is_kept else worker)
        if time.time() - process.started > _SETTLED_SECONDS or (found and found.slot and found.basis == SCRIPT):
            self._settled[process.key] = found
        return found

    def _place(self, worker: Worker) -> Worker | None:
        """Give a process of an unknown kind its release. None if nothing puts its code in one."""
        script, launch = worker.invocation.script, worker.slot.launch if worker.slot else None
        is_ours = os.path.isabs(script) or bool(launch and launch.is_ours)
        targets = privileges.links(worker.process) if launch and is_ours else procfs.links(worker.process.pid)
        if targets is None:
            return self._infer(worker, launch, None) if is_ours else None
        if not targets:  # It has just ended.
            return None
        worker, name = worker._replace(cwd=targets[0]), os.path.basename(script)
        opened = [path for path in targets[1:] if os.path.basename(path) in (name, f"{name} (deleted)")]
        path = os.path.normpath(os.path.join(targets[0], script))
        if not opened and self._site.route(path) == "current":  # Only PHP keeps its script open.
            return self._infer(worker._replace(invocation=worker.invocation._replace(script=path)), launch, None)
        release = self._site.release_of(opened[0] if opened else path)
        return worker._replace(release=release, basis=SCRIPT if opened else CWD) if release else None

    def _claim_slot(self, worker: Worker) -> Slot | None:
        """For a worker of ours that neither its environment nor the log would place: a vacant slot like it."""
        for slot in (slot for manager in self._managers for slot in manager.slots if self._is_ours(slot)):
            is_vacant = slot.state in (UNSEEN, RUNNING) and not os.path.exists(f"/proc/{slot.pid}")
            if is_vacant and str(slot.launch.invocation) == str(worker.invocation):
                slot.state, slot.pid = RUNNING, worker.root_pid
                return slot
        return None

    def _with_manager(self, worker: Worker, lineage: Sequence[Process]) -> Worker:
        scheduler = next(
            (index for index, process in enumerate(lineage) if index and upkeep.is_scheduler(process)), None
        )
        if scheduler:
            return worker._replace(started_by=upkeep.respawner(lineage[1:scheduler]) or SCHEDULER)
        for manager in self._managers:
            found = manager.slot_of(lineage)
            if found:
                slot, root = found
                looping = upkeep.respawner(lineage[1 : lineage.index(root) + 1])
                return worker._replace(slot=slot, root_pid=root.pid, started_by=looping or manager.name)
        return worker._replace(started_by=upkeep.respawner(lineage[1:]))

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


def _descends_from(pids: Container[int], process: Process, table: Table) -> bool:
    return any(ancestor.pid in pids for ancestor in procfs.ancestors(process, table))
