"""Rules about the worker processes of one host."""

from collections import Counter
from collections.abc import Iterator

from deployer.client.queues import words
from deployer.protocol.queues.snapshot import Finding, Host, Severity, Slot

LEAST_RESTARTS = 5
_TIMES_EXPLAINED = 3


def absent(host: Host) -> Iterator[Finding]:
    if host.needs_workers and not host.takers:
        start = "\n".join(dict.fromkeys(worker.fix for worker in host.workers if worker.fix))
        fix = 'Run `invoke units --install`. For a site without queues, set `workers.mode = "none"`.'
        why = words.some(f"{worker.pool}: {worker.evidence}" for worker in host.workers)
        fix = start or ("See why they do not start: `invoke logs`." if why else fix)
        yield Finding("no-workers", "error", host.name, f"No queue worker is running{why and f' ({why})'}.", fix)


def unwell(host: Host) -> Iterator[Finding]:
    if down := [worker for worker in host.workers if worker.failing and worker.state != "stale"]:
        log = next((f"\n{worker.log}" for worker in down if worker.log), "")
        names = words.some(f"{worker.pool} is {worker.state} ({worker.evidence})" for worker in down)
        fix = "\n".join(dict.fromkeys(worker.fix for worker in down if worker.fix)) or "See why with `invoke logs`."
        yield Finding("worker-down", "error", host.name, f"{names}.{log}", fix)
    kinds: tuple[tuple[str, Severity, str], ...] = (
        ("stale", "error", "Run `invoke deploy`, which restarts them and proves it."),
        ("draining", "info", "They move when their jobs end. Follow them with `invoke verify --wait 600`."),
    )
    for state, severity, fix in kinds:
        if old := [worker for worker in host.workers if worker.state == state]:
            names = words.some(f"{one.pool} (pid {one.pid}) runs {one.release or 'older code'}" for one in old)
            yield Finding("stale-worker", severity, host.name, f"{host.release} is live, but {names}.", fix)


def habits(host: Host) -> Iterator[Finding]:
    listeners = [worker.pool for worker in host.takers if worker.kind == "queue:listen"]
    if listeners and host.app and host.app.environment != "local":
        message = (
            f"{words.some(listeners)} runs queue:listen, which boots the app for each job and ignores queue:restart."
        )
        yield Finding("listen-in-production", "warning", host.name, message, "Run queue:work instead.")
    if lasting := [worker for worker in host.takers if not worker.recycles and worker.kind != "queue:listen"]:
        message = f"No --max-time or --max-jobs limits the life of {words.some(worker.pool for worker in lasting)}."
        in_horizon = lasting[0].kind == "horizon:work"
        fix = "Set 'maxTime' => 3600 in config/horizon.php." if in_horizon else "Add --max-time=3600 to the command."
        yield Finding("no-recycle", "info", host.name, message, fix)
    if host.app and not host.app.pcntl and (host.takers or host.needs_workers):
        message = "PHP has no pcntl functions, so job timeouts are not enforced, and a stop signal kills a running job."
        fix = "Enable the pcntl extension for the PHP CLI, and take pcntl_* out of disable_functions in its php.ini."
        yield Finding("no-pcntl", "warning", host.name, message, fix)


def run_by_root(host: Host) -> Iterator[Finding]:
    harm = "as root, so the site cannot write to the logs and cache files that it creates."
    if pools := [worker.pool for worker in host.workers if worker.user == "root"]:
        files = words.some(slot.file for slot in host.evidence.slots if slot.user == "root")
        fix = f"Name the site's account as the user in {files}." if files else "Start it as the site's account."
        yield Finding("root-worker", "warning", host.name, f"{words.some(pools)} runs {harm}", fix)
    for file in (one.name for one in host.scheduler.starters if one.user == "root" and one.kind != "schedule:work"):
        fix = f"In {file}, run it as the site's account."
        yield Finding("root-worker", "warning", host.name, f"{file} runs the scheduler {harm}", fix)


def is_excessive(restarts: int, explained: float) -> bool:
    return restarts - explained >= LEAST_RESTARTS and restarts > _TIMES_EXPLAINED * explained


def restart_rate(host: Host) -> Iterator[Finding]:
    # In maintenance mode, most versions of Laravel take --max-time as reached at every poll.
    for slot in [] if host.app and host.app.down else host.evidence.slots:
        exits = _unexplained_exits(slot)
        deploys = sum(age < slot.window for age in host.evidence.switch_ages)
        if is_excessive(len(exits), deploys + (slot.window / slot.max_time if slot.max_time else 0)):
            how = Counter(exits).most_common(1)[0][0]
            message = f"{slot.name} ended {len(exits)} times in {words.span(slot.window)}, mostly with {how}."
            yield Finding("restart-rate", "warning", host.name, message, _restart_fix(how))


def _unexplained_exits(slot: Slot) -> list[str]:
    excused = ("exit status 0", "no known status") if slot.leaves_at_will else ()
    return [how for how in slot.exits if how not in excused]


def _restart_fix(how: str) -> str:
    if how == "exit status 12":
        return "It passes its --memory. Raise that, or find the job that grows with `invoke watch`."
    if how == "exit status 0":
        return "Look for what runs queue:restart or cache:clear so often, or for a database that drops connections."
    if how.endswith(("SIGKILL", "signal 9")):
        return "A job passes its timeout, or the kernel runs out of memory. See `invoke failed` and `invoke logs`."
    return "See why with `invoke logs`."
