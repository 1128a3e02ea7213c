"""Whether workers were killed for lack of memory: by the kernel's log, or by the counts where that is closed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from deployer.client.queues import words
from deployer.protocol.queues.snapshot import Finding, Host, MemoryKills, Severity, SlotKills

WINDOW = 86400
_STAMP = re.compile(r"\[ *([\d.]+)\]")
_CONTEXT = re.compile(r"oom-kill:constraint=(\w+),.*\btask_memcg=([^,]*),.*\bpid=(\d+)")
_KILLED = re.compile(r"Killed process (\d+) \((.*)\) total-vm")
_FIX_OF_JOB = (
    "--memory is checked only between jobs: set memory_limit for the PHP CLI, so that a job that takes too much fails "
    "with an error. `invoke watch` names a job that grows."
)
_FIX_OF_LOG = "Add the deploy account to the group systemd-journal, and doctor names each kill of the last 24 h."


@dataclass(frozen=True)
class Kill:
    pid: int
    name: str
    age: float
    cgroup: str = ""
    at_limit: bool = False  # Of its cgroup, not of the host.


def kills_in(log: Sequence[str], uptime: float) -> list[Kill]:
    """The kernel names a victim's cgroup on a line of its own, and leaves that out when kills come fast."""
    contexts, kills = {}, []
    for line in log:
        if context := _CONTEXT.search(line):
            contexts[context[3]] = context[2], context[1] == "CONSTRAINT_MEMCG"
        elif (killed := _KILLED.search(line)) and (stamp := _STAMP.match(line)):
            age = max(0, uptime - float(stamp[1]))
            kills.append(Kill(int(killed[1]), killed[2], age, *contexts.pop(killed[1], ("", False))))
    return kills


def oom_kill(host: Host) -> Iterator[Finding]:
    traces = host.evidence.memory
    kills, first = kills_in(traces.log, traces.uptime), _STAMP.match(traces.log[0]) if traces.log else None
    has_all = traces.total is not None and len(kills) >= traces.total
    is_whole = first is not None and (has_all or traces.uptime - float(first[1]) > WINDOW)
    recent = [kill for kill in reversed(kills) if kill.age < WINDOW]
    ours = [(kill, place) for kill in recent if (place := _place_of(kill, traces.places))]
    # systemd-oomd also ends a unit with this result, and the kernel logs nothing of that.
    marked = [place for place in traces.places if place.result == "oom-kill" or (place.own_count and not is_whole)]

    def finding(severity: Severity, message: str, *fixes: str) -> Finding:
        return Finding("oom-kill", severity, host.name, message, "\n".join(dict.fromkeys(filter(None, fixes))))

    if ours:
        named = words.some(f"{_describe(kill, place)} {_cause(kill)}" for kill, place in ours)
        fixes = [fix for kill, place in ours for fix in (_fix_of_size(kill, place), _fix_of_policy(place))]
        yield finding("warning", f"The kernel killed for lack of memory: {named}.", *fixes, _FIX_OF_JOB)
    elif marked:
        # The instances of a template share one count.
        units = (place.unit if place.result == "oom-kill" else re.sub(r"@.*\.", "@*.", place.unit) for place in marked)
        message = f"A process of {words.some(units)} was killed for lack of memory."
        yield finding("warning", message, *map(_fix_of_policy, marked), _FIX_OF_JOB, "" if is_whole else _FIX_OF_LOG)
    elif not is_whole and (count := _count(traces)):
        suspects = words.some(place.unit or place.slot for place in traces.places if place.killed or place.restarts)
        message = f"The kernel has killed {count} {'process' if count == 1 else 'processes'} for lack of memory"
        message += " since the boot, and we cannot read which."
        message += f" Workers of {suspects} may be among them." if suspects else ""
        yield finding("warning" if suspects else "info", message, "See them with: sudo dmesg -T", _FIX_OF_LOG)
    elif not is_whole and traces.total is None and (killed := words.some(_uncounted(traces))):
        message = f"{killed} ended by SIGKILL, and we cannot read whether that was for lack of memory."
        yield finding("info", message, "See the kernel's kills with: sudo dmesg -T")
    if others := [kill for kill in recent if all(kill is not own for own, _ in ours)]:
        message = f"The kernel killed other processes for lack of memory: {words.some(map(_describe, others))}."
        yield finding("info", message, "If the host is short of memory, workers may be next. See: sudo dmesg -T")


def _place_of(kill: Kill, places: Sequence[SlotKills]) -> SlotKills | None:
    """Supervisor's unit also holds other programs. It logs the end of its own children, but not of Horizon's."""
    inside = [place for place in places if not kill.cgroup or not place.unit or place.unit in kill.cgroup.split("/")]
    by_pid = (place for place in inside if kill.pid in place.killed)
    by_unit = (
        place
        for place in inside
        if kill.cgroup
        and place.unit
        and (not place.is_shared or (kill.name.startswith("php") and kill.pid not in place.others_killed))
    )
    return next(by_pid, None) or next(by_unit, None)


def _count(traces: MemoryKills) -> int:
    return traces.total or max((place.slice_count or 0 for place in traces.places), default=0)


def _uncounted(traces: MemoryKills) -> list[str]:
    return [place.slot for place in traces.places if place.killed and place.slice_count is None]


def _describe(kill: Kill, place: SlotKills | None = None) -> str:
    owner = place.slot if place and kill.pid in place.killed else kill.cgroup.rpartition("/")[2]
    return f"{kill.name} (pid {kill.pid}{owner and f' of {owner}'}) {words.span(kill.age)} ago"


def _cause(kill: Kill) -> str:
    return "at its memory limit" if kill.at_limit else "when the host ran out"


def _fix_of_size(kill: Kill, place: SlotKills) -> str:
    if kill.at_limit:
        return f"Raise MemoryMax for {place.unit}, or lower --memory in {place.file}."
    return f"Run fewer workers, or lower --memory, in {place.file}."


def _fix_of_policy(place: SlotKills) -> str:
    if not (place.is_shared and place.policy == "stop"):
        return ""
    return (
        "One kill makes systemd stop all of Supervisor's programs. "
        f"Put OOMPolicy=continue under [Service] with: sudo systemctl edit {place.unit}"
    )
