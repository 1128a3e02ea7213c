"""Pinging, pausing, and releasing a lock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from deployer.client.queues import words
from deployer.client.queues.line import HostFailure, Line, open_lines, side_by_side
from deployer.client.queues.survey import LOCK_KINDS
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure
from deployer.protocol.queues import Message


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


def ping(project: Project, progress: Progress, connection: str | None, queue: str | None, seconds: float) -> list[Ping]:
    """One from each host, since each may have settings, or a queue, of its own."""
    with open_lines(project, progress, "control:ping", connection=connection, queue=queue, seconds=seconds) as lines:
        echoes = {line.host: line.answer() for line in lines}
    return [_ping(host, echo, echoes) for host, echo in echoes.items()]


def _ping(sender: str, echo: Message, echoes: dict[str, Message]) -> Ping:
    sent, answer = (sender, echo["connection"], echo["queue"], round(echo["waited"], 3)), echo["answer"]
    if not answer:
        silence = echo["excuse"] or f"no worker took it in {words.span(echo['waited'])}"
        return Ping(*sent, problem=f"it failed with {echo['error']}" if echo["error"] else silence)
    named = [host for host, other in echoes.items() if other["hostname"] == answer["host"]]
    host = named[0] if len(named) == 1 else answer["host"]
    live = echoes.get(host, echo)["live"]
    return Ping(*sent, host, answer["release"], answer["pid"], None if answer["release"] == live else f"{live} is live")


def set_paused(
    project: Project, progress: Progress, paused: bool, connection: str | None, queues: Sequence[str]
) -> list[Message]:
    """Without `queues`, all that the workers read. Returns what was paused or resumed on each host."""
    with open_lines(project, progress, "control:pause_options") as lines:
        options = {line: line.answer() for line in lines}
        served = sorted({(name, queue) for host in options.values() for name, queue in host["queues"]})
        is_all = not (connection or queues)
        chosen = {line: _choose(line, host, served, paused, connection, queues) for line, host in options.items()}

        def apply(line: Line) -> Message:
            with_horizon = is_all and options[line]["has_horizon"]
            if chosen[line]:
                states = line.ask_app("control:pause", queues=chosen[line], paused=paused, everything=is_all)
                if any(state != paused for state in states):
                    fix = "See `invoke doctor`." if paused else "All queues are paused: resume with no --queue."
                    raise HostFailure(line.host, f"The {'pause' if paused else 'resume'} had no effect.", fix)
            if with_horizon:
                line.call("control:pause_horizon", paused=paused)
            return {"host": line.host, "queues": [":".join(pair) for pair in chosen[line]], "horizon": with_horizon}

        return side_by_side(apply, lines)


def _choose(
    line: Line,
    host: Message,
    served: Sequence[tuple[str, str]],
    paused: bool,
    connection: str | None,
    queues: Sequence[str],
) -> list[tuple[str, str]]:
    if connection and connection not in host["connections"]:
        raise Failure(f"There is no queue connection {connection}.", f"The app has: {', '.join(host['connections'])}.")
    if not host["can_pause"] and (connection or queues or host["has_plain_workers"]):
        message = f"Pausing a queue needs Laravel 12.40 or later, with pauses enabled. This is {host['laravel']}."
        fix = "Without --queue, Horizon is paused whole." if host["has_horizon"] else "`invoke down` stops all jobs."
        raise HostFailure(line.host, message, fix)
    chosen = [(name, queue) for name, queue in served if connection in (None, name) and queue in (queues or [queue])]
    unserved = [queue for queue in queues if all(queue != name for _, name in chosen)]
    if paused and (unserved or not chosen):
        fix = f"The workers read: {words.some((':'.join(pair) for pair in served), 20) or 'nothing'}."
        raise Failure(f"No worker reads {words.some(unserved) or 'such a queue'}, so there is nothing to pause.", fix)
    return [*chosen, *((connection or host["default"], queue) for queue in unserved)] if host["can_pause"] else []


def release_lock(project: Project, progress: Progress, key: str) -> tuple[str, list[str]]:
    """Returns the key without the prefixes that redis-cli shows, and the hosts through which it was removed."""
    found = re.search(f"(?:{'|'.join(LOCK_KINDS)}).*", key, re.DOTALL)
    if not found:
        raise Failure(f"{key} is not the key of a job's lock.", f"Those start with {' or '.join(LOCK_KINDS)}")
    with open_lines(project, progress, "desk:ask_app", question="control:release_lock", key=found[0]) as lines:
        hosts = [line.host for line in lines if line.answer()]
    if not hosts:
        fix = "`invoke doctor` lists the stuck ones. Put the key in single quotes, or the shell drops its backslashes."
        raise Failure(f"There is no lock {found[0]}.", fix)
    return found[0], hosts
