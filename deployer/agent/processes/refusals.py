"""Worker set-ups with which a deploy is bound to end badly."""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple, Sequence

from . import kinds
from .census import UNKNOWN, Observation, Worker
from .slots import Slot


class Refusal(NamedTuple):
    id: str
    message: str
    fix: str


class Powers(NamedTuple):
    """What the deploy account may do. Each is asked only when it matters, since asking can mean trying sudo."""

    account: str
    can_start: Callable[[Slot], bool]
    can_reset: Callable[[Slot], bool]
    can_signal: Callable[[Worker], bool]


def find(
    observation: Observation, root: str, powers: Powers, stamp_works: bool, switches: Sequence[float]
) -> list[Refusal]:
    found = [refusal for slot in observation.slots for refusal in _of_slot(slot, observation, root, powers, switches)]
    found += [refusal for worker in observation.workers for refusal in _of_worker(worker, root, powers, stamp_works)]
    return list(dict.fromkeys(found))


def _of_slot(
    slot: Slot, observation: Observation, root: str, powers: Powers, switches: Sequence[float]
) -> Iterator[Refusal]:
    members = [worker for worker in observation.workers if worker.slot is slot and not worker.is_transient]
    manager, name = slot.manager, f"{slot.manager.name}'s {slot.name.partition(':')[0]}"
    # What we cannot do for a command that we do not know stops no deploy: it ends as unproven.
    is_known = any(kind and kind.is_known for kind in [slot.kind, *(worker.kind for worker in members)])
    if is_known and any(slot is hidden for hidden in observation.hidden()):
        yield Refusal(
            "unreadable-worker",
            f"{name} runs as {slot.user}, and /proc hides that account's processes from {powers.account}.",
            f"Deploy as {slot.user}, or add {powers.account} to the group that /proc's `gid=` mount option names.",
        )
    if slot.launch.pinned_to and (members or slot.wanted):
        yield Refusal(
            "pinned-release",
            f"{name} is pinned to {slot.launch.pinned_to}, so it would come back on old code.",
            f"In {slot.config_file} (or its wrapper script), use {root}/current instead, and reload {manager.name}.",
        )
    is_managed = any(worker.started_by == manager.name for worker in members)
    if is_known and is_managed and not slot.respawns and not powers.can_start(slot):
        yield Refusal(
            "no-respawn",
            f"{name} would not be started again after a restart, which is a clean exit.",
            f"Set {manager.respawn_setting} in {slot.config_file}, and reload {manager.name}.",
        )
    if is_managed and slot.start_limit:
        burst, interval = slot.start_limit
        recent = sum(observation.at - moment < interval for moment in switches)
        # Its own first start may lie in the interval too.
        starts = min(recent, int(slot.settings.get("NRestarts", recent))) + 1
        if recent and starts >= burst and not powers.can_reset(slot):
            yield Refusal(
                "start-limit",
                f"{name} may start {burst} times in {interval:g} s, and this deploy would be one too many.",
                f"Wait, or raise StartLimitBurst under [Unit] in {slot.config_file}.",
            )


def _of_worker(worker: Worker, root: str, powers: Powers, stamp_works: bool) -> Iterator[Refusal]:
    if not worker.kind.is_known:
        return
    name = f"`{worker.invocation}`, run by {worker.user},"
    sudoers = f"Allow it in sudoers: {powers.account} ALL=({worker.user}) NOPASSWD: /usr/bin/readlink, /usr/bin/kill"
    if worker.basis == UNKNOWN:
        yield Refusal(
            "unreadable-worker",
            f"{name} cannot be read, and nothing shows which site or release it runs.",
            f"Start it as `php {root}/current/artisan ...`. Or: {sudoers}\n"
            f'If it belongs to another site, set workers.ignore_users = ["{worker.user}"].',
        )
        return
    if worker.kind.is_child or worker.is_transient:
        return
    if not worker.started_by:
        yield Refusal(
            "unsupervised",
            f"{name} has no process manager, so nothing would start it again.",
            f"Run it under Supervisor or systemd (`invoke units` writes the files), and stop pid {worker.process.pid}.",
        )
    elif not worker.slot and f"{root}/releases/" in worker.invocation.script:
        yield Refusal(
            "pinned-release",
            f"{name} is started as {worker.invocation.script}, so it would come back on old code.",
            f"Have {worker.started_by} start {root}/current/artisan.",
        )
    needs_signal = not (stamp_works if worker.kind.restart == kinds.STAMP else worker.kind.restart_command)
    if needs_signal and not powers.can_signal(worker) and not (worker.slot and powers.can_start(worker.slot)):
        why = (
            "cannot hear queue:restart (the app turns that off, or its cache store is private or closed to us)"
            if worker.kind.restart == kinds.STAMP
            else "needs a signal"
        )
        yield Refusal(
            "cannot-signal",
            f"{name} {why}, and {powers.account} may not signal it.",
            f"Run it as {powers.account}. Or: {sudoers}",
        )
