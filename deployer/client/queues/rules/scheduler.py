"""Rules about the ways in which a scheduled task stops running, or runs twice."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from deployer.client.queues import words
from deployer.protocol.queues.schedule import EVERY_MINUTE, Scheduler, Starter, Task
from deployer.protocol.queues.snapshot import Finding, Host, Snapshot

# Cron takes up to a minute to read a new line, and another to run it.
QUIET_SECONDS = 150
_RECENT_SECONDS = 1800
_HOST_CACHES = ("file", "array", "null", "apc", "octane")


def _tasks(host: Host) -> list[Task]:
    return [task for task in host.scheduler.schedule.tasks if task.runs_here]


def _names(tasks: Iterable[Task]) -> str:
    return words.some(words.clipped(task.summary, 80) for task in tasks)


def _working(seen: Scheduler) -> list[Starter]:
    return [starter for starter in seen.starters if not starter.flaw]


def _runs_it(host: Host) -> bool:
    return host.scheduler.is_running or bool(_working(host.scheduler))


def _last_run(seen: Scheduler) -> str:
    return f"It last ran {words.span(seen.runs[0].age)} ago." if seen.runs else "No run is on record."


def absent(snapshot: Snapshot) -> Iterator[Finding]:
    host = next(filter(_tasks, snapshot.hosts), None)
    if not host or any(one.scheduler.starters or one.scheduler.is_running for one in snapshot.hosts):
        return
    seen = [one.scheduler for one in snapshot.hosts]
    is_quiet = not any(run.age < QUIET_SECONDS for one in seen for run in one.runs)
    is_known = all(one.sees_all_crontabs or (one.recorded_for or 0) > QUIET_SECONDS for one in seen)
    is_sure = snapshot.all_hosts and is_quiet and is_known
    unless = "" if is_sure else ", unless on a host or in a crontab that could not be read"
    message = f"The app schedules {_names(_tasks(host))}, and nothing runs the scheduler{unless}."
    message += f" {_last_run(host.scheduler)}"
    yield Finding(
        "no-scheduler", "error" if is_sure else "warning", host.name, message, "Run `invoke units --install`."
    )


def stopped(host: Host) -> Iterator[Finding]:
    seen, working = host.scheduler, _working(host.scheduler)
    if not _tasks(host) or seen.is_running:
        return
    for starter in [] if working else seen.starters:
        message = f"{starter.name} does not start the scheduler: {starter.flaw}. {_last_run(seen)}"
        yield Finding("scheduler-stopped", "error", host.name, message, starter.fix)
    for starter in (one for one in working if one.times == EVERY_MINUTE and not one.pinned_to):
        ages = [seen.recorded_for or 0, starter.age, *(run.age for run in seen.runs)]
        if min(age for age in ages if age is not None) > QUIET_SECONDS:
            message = f"{starter.name} should start the scheduler every minute, and does not. {_last_run(seen)}"
            fix = (
                f"Run its command by hand as {starter.user or 'its account'}, without >/dev/null. "
                "Check its path to PHP, and that the account may write to storage/framework."
            )
            yield Finding("scheduler-stopped", "error", host.name, message, fix)


def pinned(host: Host) -> Iterator[Finding]:
    seen, fix = host.scheduler, "Make it start artisan through `current`."
    if starters := [starter for starter in _working(seen) if starter.pinned_to]:
        named = words.some(f"{starter.name} runs the scheduler in release {starter.pinned_to}" for starter in starters)
        yield Finding("scheduler-pinned", "error", host.name, f"{named}, and fails once that is pruned.", fix)
    elif seen.is_running and seen.runs[0].release != host.release:
        live_for = min(host.evidence.switch_ages, default=0)
        if live_for > seen.runs[0].age + 60:
            message = f"{host.release} is live, but the scheduler last ran in release {seen.runs[0].release}."
            yield Finding("scheduler-pinned", "error", host.name, message, fix)


def minutes_of(times: str) -> set[int]:
    """The minutes of the hour in a cron expression."""
    minutes: set[int] = set()
    for part in times.partition(" ")[0].split(","):
        if found := re.fullmatch(r"(?:\*|(\d+)(?:-(\d+))?)(?:/0*([1-9]\d*))?", part):
            first, last, step = found.groups()
            end = int(last or (first if first and not step else 59))
            minutes.update(range(int(first or 0), min(end, 59) + 1, int(step or 1)))
    return minutes or {0}  # As with @daily.


def _covers(starter: Starter, task: Task) -> bool:
    is_all_day = starter.times.endswith(" * * * *") or starter.times == "@hourly"
    return starter.times == task.expression or (is_all_day and minutes_of(task.expression) <= minutes_of(starter.times))


def gaps(host: Host) -> Iterator[Finding]:
    """Laravel runs only what is due in the minute in which it starts, and makes up for nothing."""
    seen, working = host.scheduler, _working(host.scheduler)
    if working and all(starter.times not in ("", EVERY_MINUTE) for starter in working):
        missed = [task for task in _tasks(host) if not any(_covers(starter, task) for starter in working)]
        if missed and not (seen.is_running and not _skipped(seen)):
            message = (
                f"{working[0].name} starts the scheduler only at `{working[0].times}`, and misses {_names(missed)}."
            )
            yield Finding("scheduler-gaps", "error", host.name, message, f"Make that `{EVERY_MINUTE}`.")
    elif _tasks(host) and len(skipped := _skipped(seen)) > 1:  # One gap may be a reboot.
        message = f"The scheduler left out {sum(skipped)} minutes in the last {words.span(_RECENT_SECONDS)}."
        fix = "Start it every minute, even while the last run goes on, as `invoke units` does. A loop with `sleep 60`, "
        fix += "`flock` and a plain systemd timer all skip minutes."
        yield Finding("scheduler-gaps", "warning", host.name, message, fix)


def _skipped(seen: Scheduler) -> list[int]:
    minutes = sorted({run.minute for run in seen.runs if run.age < _RECENT_SECONDS})
    return [later - earlier - 1 for earlier, later in pairwise(minutes) if later - earlier > 1]


def twice_on_host(host: Host) -> Iterator[Finding]:
    seen, working = host.scheduler, _working(host.scheduler)
    counts = Counter(run.minute for run in seen.runs if run.age < 200)
    if len(working) > 1:
        evidence = f"{' and '.join(starter.name for starter in working)} each start the scheduler"
    elif sum(count > 1 for count in counts.values()) > 1:
        evidence = f"The scheduler ran {max(counts.values())} times a minute in the last minutes"
    else:
        return
    if doubled := [task for task in _tasks(host) if not task.on_one_server]:
        fix = "Remove all but one. To find the others: sudo grep -r schedule: /etc/cron* /var/spool/cron /etc/systemd"
        yield Finding("scheduler-twice", "error", host.name, f"{evidence}, which repeats {_names(doubled)}.", fix)


def twice_in_fleet(snapshot: Snapshot) -> Iterator[Finding]:
    hosts = [host for host in snapshot.hosts if _runs_it(host) and host.app]
    if len(hosts) < 2:
        return
    first, where = hosts[0], f"The scheduler runs on {words.some(host.name for host in hosts)}"
    if everywhere := [task for task in _tasks(first) if not task.on_one_server]:
        fix = "Add ->onOneServer() to each task that must run once, or keep the scheduler on one host."
        yield Finding("scheduler-twice", "warning", first.name, f"{where}, and each runs {_names(everywhere)}.", fix)
    if (once := [task for task in _tasks(first) if task.on_one_server]) and not _share_locks(hosts):
        message = f"{where}, which do not share a cache, so onOneServer() does not hold for {_names(once)}."
        fix = "Give all hosts one Redis or database cache, or keep the scheduler on one host."
        yield Finding("scheduler-twice", "error", first.name, message, fix)


def _share_locks(hosts: list[Host]) -> bool:
    schedule = hosts[0].scheduler.schedule
    stores = {host.app.locks.id for host in hosts if host.app and host.app.locks.id}
    return schedule.lock_driver not in _HOST_CACHES and (schedule.has_own_store or len(stores) < 2)


def stuck(snapshot: Snapshot) -> Iterator[Finding]:
    if not snapshot.sees_all_hosts:
        return
    groups = [snapshot.hosts] if _share_locks(snapshot.hosts) else [[host] for host in snapshot.hosts]
    for hosts in groups:
        for task in _tasks(hosts[0]):
            if all(task.key in host.scheduler.orphaned_locks for host in hosts):
                message = (
                    f"{_names([task])} is locked by withoutOverlapping(), and is not running. "
                    f"It is skipped until the lock expires, {words.span(task.lock_minutes * 60)} after it was taken."
                )
                fix = "Run `invoke artisan schedule:clear-cache`. Then give withoutOverlapping() fewer minutes."
                yield Finding("task-locked", "error", hosts[0].name, message, fix)


def broken(snapshot: Snapshot) -> Iterator[Finding]:
    """The hosts run one app, so one of them speaks for all."""
    for host in [host for host in snapshot.hosts if host.app][:1]:
        schedule, tasks = host.scheduler.schedule, _tasks(host)
        if schedule.error:
            message = f"The schedule cannot be read, so no task may be running.\n{schedule.error}"
            yield Finding("schedule-broken", "error", host.name, message, "See it with `invoke artisan schedule:list`.")
        for task in (task for task in schedule.tasks if task.error):
            message = f"The times of {_names([task])} are not valid, which stops every task: {task.error}"
            yield Finding("schedule-broken", "error", host.name, message, "Correct them, and deploy.")
        if unknown := [task for task in tasks if not task.is_defined]:
            message = f"The app schedules {_names(unknown)}, and has no such command."
            fix = "Correct the name. A command from a package in require-dev is not installed on a server."
            yield Finding("task-failing", "error", host.name, message, fix)
        if schedule.is_paused:
            fix = "Run `invoke artisan schedule:resume`."
            yield Finding("scheduler-paused", "warning", host.name, "schedule:pause has paused the tasks.", fix)
        if shifted := [f"{_names([task])} {task.clock_change}" for task in tasks if task.clock_change]:
            message = f"When the clocks change, {words.some(shifted)}."
            yield Finding(
                "task-clock-change", "warning", host.name, message, "Choose another hour, or ->timezone('UTC')."
            )
        if host.app and (others := [task for task in schedule.tasks if not task.runs_here]):
            message = f"APP_ENV is {host.app.environment}, for which environments() leaves out {_names(others)}."
            yield Finding("task-excluded", "info", host.name, message, "If it should run here, check APP_ENV in .env.")


def failing(host: Host) -> Iterator[Finding]:
    tasks = {task.key: task for task in _tasks(host) if task.is_defined}
    for failure in (failure for failure in host.scheduler.failures if failure.key in tasks):
        name = _names([tasks[failure.key]])
        message = f"{name} failed on its last run, {words.span(failure.age)} ago, with exit code {failure.code}."
        fix = "See `invoke logs`. Laravel discards a task's output, unless it has ->appendOutputTo()."
        yield Finding("task-failing", "warning", host.name, message, fix)
    background = [task for task in tasks.values() if task.in_background]
    for starter in (one for one in _working(host.scheduler) if one.kills_background and background):
        message = f"When schedule:run ends, the service of {starter.name} kills {_names(background)} in the background."
        yield Finding("task-failing", "error", host.name, message, "Put KillMode=process under its [Service].")
