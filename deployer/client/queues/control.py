"""Pinging, pausing, and releasing a lock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from deployer.client.hosts import Host, HostFailure, Hosts, ask_hosts, side_by_side
from deployer.client.queues import words
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure, Problem
from deployer.protocol.queues.control import (
    PauseHorizon,
    PauseOptions,
    PauseQueues,
    PingResult,
    QueueName,
    ReadPauseOptions,
    ReleaseLock,
    SendPing,
)
from deployer.protocol.queues.snapshot import LOCK_KINDS


@dataclass(frozen=True)
class Ping:
    sent_from: str
    connection: str
    queue: str
    waited: float
    host: str | None = None
    release: str | None = None
    pid: int | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Paused:
    """What was paused, or resumed."""

    host: str
    queues: list[str]
    horizon: bool


def ping(project: Project, progress: Progress, connection: str | None, queue: str | None, seconds: float) -> list[Ping]:
    """One from each host, since each may have settings, or a queue, of its own."""
    results = ask_hosts(project, progress, SendPing(connection, queue, seconds))
    return [_ping(host, result, results) for host, result in results.items()]


def _ping(sender: str, result: PingResult, results: dict[str, PingResult]) -> Ping:
    sent = sender, result.queue.connection, result.queue.queue, round(result.waited, 3)
    if not result.ran_by:
        silence = result.excuse or f"no worker took it in {words.span(result.waited)}"
        return Ping(*sent, problem=f"it failed with {result.error}" if result.error else silence)
    hostname, release, pid = result.ran_by
    named = [host for host, other in results.items() if other.hostname == hostname]
    host = named[0] if len(named) == 1 else hostname
    live = results.get(host, result).live
    return Ping(*sent, host, release, pid, None if release == live else f"{live} is live")


def set_paused(
    project: Project, progress: Progress, paused: bool, connection: str | None, queues: Sequence[str]
) -> list[Paused]:
    """Without `queues`, all that the workers read."""
    with Hosts(project, progress) as hosts:
        options = hosts.call(ReadPauseOptions())
        idle = [] if paused else [queue for offered in options.values() for queue in offered.idle_queues]
        served = sorted({*idle, *(queue for offered in options.values() for queue in offered.queues)})
        is_all = not (connection or queues)
        chosen = {name: _choose(name, offered, served, paused, connection, queues) for name, offered in options.items()}

        def apply(host: Host) -> Paused:
            with_horizon = is_all and options[host.name].has_horizon
            if chosen[host.name]:
                states = host.call(PauseQueues(chosen[host.name], paused, everything=is_all))
                if any(state != paused for state in states):
                    fix = "See `invoke doctor`." if paused else "All queues are paused: resume with no --queue."
                    raise HostFailure(host.name, Problem(f"The {'pause' if paused else 'resume'} had no effect.", fix))
            if with_horizon:
                host.call(PauseHorizon(paused))
            elif options[host.name].is_horizon_paused and not paused:
                problem = Problem("Horizon is paused as a whole, so it still takes no job.", "Resume with no --queue.")
                raise HostFailure(host.name, problem)
            return Paused(host.name, list(map(str, chosen[host.name])), with_horizon)

        return side_by_side(apply, hosts.each)


def _choose(
    host: str,
    options: PauseOptions,
    served: Sequence[QueueName],
    paused: bool,
    connection: str | None,
    queues: Sequence[str],
) -> list[QueueName]:
    if connection and connection not in options.connections:
        raise Failure(f"There is no queue connection {connection}.", f"The app has: {', '.join(options.connections)}.")
    if not options.can_pause and (connection or queues or options.has_plain_workers):
        message = f"Pausing a queue needs Laravel 12.40 or later, with pauses enabled. This is {options.laravel}."
        fix = "Without --queue, Horizon is paused whole." if options.has_horizon else "`invoke down` stops all jobs."
        raise HostFailure(host, Problem(message, fix))
    chosen = [one for one in served if connection in (None, one.connection) and (not queues or one.queue in queues)]
    unserved = [queue for queue in queues if all(queue != one.queue for one in chosen)]
    if paused and (unserved or not chosen):
        fix = f"The workers read: {words.some(served, 20) or 'nothing'}."
        raise Failure(f"No worker reads {words.some(unserved) or 'such a queue'}, so there is nothing to pause.", fix)
    chosen += [QueueName(connection or options.default, queue) for queue in unserved]
    return chosen if options.can_pause else []


def release_lock(project: Project, progress: Progress, key: str) -> tuple[str, list[str]]:
    """Returns the key without the prefixes that redis-cli shows, and the hosts through which it was removed."""
    found = re.search(f"(?:{'|'.join(LOCK_KINDS)}).*", key, re.DOTALL)
    if not found:
        raise Failure(f"{key} is not the key of a job's lock.", f"Those start with {' or '.join(LOCK_KINDS)}")
    hosts = [host for host, was_held in ask_hosts(project, progress, ReleaseLock(found[0])).items() if was_held]
    if not hosts:
        fix = "`invoke doctor` lists the stuck ones. Put the key in single quotes, or the shell drops its backslashes."
        raise Failure(f"There is no lock {found[0]}.", fix)
    return found[0], hosts
