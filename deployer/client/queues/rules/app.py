"""Rules about the app's settings and its hosts."""

from collections.abc import Iterator

from deployer.client.queues import words
from deployer.protocol.queues.snapshot import Finding, Host, Snapshot

_MOST_DRIFT = 2


def unreadable(snapshot: Snapshot) -> Iterator[Finding]:
    """What could not be seen is never a pass."""
    fix = "Check that it is running, and its settings in .env."
    for host in snapshot.hosts:
        if problem := host.problem:
            message = f"{problem.message}\n{problem.detail}".strip()
            yield Finding("host-unreachable", "error", host.name, message, problem.fix or "Try again with --verbose.")
        if problem := host.app_problem:
            message = f"{problem.message}\n{problem.detail}".strip()
            yield Finding("app-broken", "error", host.name, message, problem.fix or "Fix that, or `invoke rollback`.")
        errors = {f"the queue connection {name}": store.error for name, store in host.connections_in_use().items()}
        if app := host.app:
            errors |= {"the failed jobs": app.failed.error, "the cache": app.locks.error}
            errors |= {"whether the site is in maintenance mode": app.down_error}
        for what, error in errors.items():
            if error:
                yield Finding("store-unreadable", "error", host.name, f"Could not read {what}: {error}", fix)
        if app and app.horizon_error:
            yield Finding("store-unreadable", "error", host.name, app.horizon_error, fix)
    for name, message in snapshot.unread:
        yield Finding("store-unreadable", "error", name, message, fix)


def inline_jobs(host: Host) -> Iterator[Finding]:
    store = host.connections_in_use()[host.app.default] if host.app else None
    if store and store.driver in ("sync", "null"):
        effect = "run inside the request that dispatches them" if store.driver == "sync" else "are thrown away"
        message = f"The default queue connection has the driver {store.driver}, so jobs {effect}."
        fix = "Set QUEUE_CONNECTION=redis (or database) in .env, and run `invoke deploy`."
        yield Finding("sync-driver", "warning" if host.needs_workers else "info", host.name, message, fix)


def development_settings(host: Host) -> Iterator[Finding]:
    if host.app and host.app.environment == "local":
        message = (
            "APP_ENV is local. Horizon and Telescope then let everyone in, "
            "and commands such as migrate:fresh ask no question."
        )
        fix = "Set APP_ENV=production (or staging) in .env, and run `invoke deploy`."
        yield Finding("local-environment", "warning", host.name, message, fix)
    if host.app and host.app.debug:
        message = "APP_DEBUG is on, so an error page shows visitors the app's code and queries."
        yield Finding(
            "debug-mode", "warning", host.name, message, "Set APP_DEBUG=false in .env, and run `invoke deploy`."
        )


def unsafe_store(host: Host) -> Iterator[Finding]:
    for name, store in host.connections_in_use().items():
        if store.packs_with:
            message = (
                f"The Redis behind the queue connection {name} has phpredis's {store.packs_with} set. "
                "Laravel then cannot delete a job that has finished, and it comes back after retry_after."
            )
            fix = "In config/database.php, set it only in the `options` of the cache's own Redis connection."
            yield Finding("redis-serializer", "error", host.name, message, fix)
        if store.is_sqlite and host.takers and not host.evidence.sqlite_waits:
            message = f'The queue connection {name} is in SQLite, so jobs fail with "database is locked" under load.'
            fix = 'Run `invoke deploy`, with "config" among `build.caches`: transactions then wait their turn.'
            yield Finding("sqlite-queue", "warning", host.name, message, fix)


def stale_config(host: Host) -> Iterator[Finding]:
    changed, cached = host.evidence.env_age, host.evidence.config_age
    if changed is None:
        return
    fix = "Run `invoke deploy`, which reads .env anew and restarts the workers."
    older = [worker.pool for worker in host.takers if (worker.uptime or 0) > changed]
    if cached is not None and cached > changed:
        message = f".env changed {words.span(changed)} ago, after the config was cached, so the app does not see it."
        yield Finding("stale-config", "warning", host.name, message, fix)
    elif older:
        message = f".env changed {words.span(changed)} ago, after {words.some(older)} had started."
        yield Finding("stale-config", "warning", host.name, message, fix)


def cache_unshared(host: Host) -> Iterator[Finding]:
    if not host.app or not (host.takers or host.needs_workers):
        return
    if host.app.cache_is_private:
        why = f"The cache driver {host.app.cache_driver} is private to each process"
        fix = "Set CACHE_STORE (CACHE_DRIVER before Laravel 11) to redis, database or file in .env, and deploy."
    elif host.app.cache_in_release:
        why, fix = "The file cache lies inside the release", "Keep it under storage/, or list its path in `shared`."
    else:
        return
    yield Finding("cache-unshared", "warning", host.name, f"{why}, so queue:restart cannot reach the workers.", fix)


def halted(host: Host) -> Iterator[Finding]:
    if host.app and host.app.down:
        message = "The site is in maintenance mode, so scheduled tasks are skipped, and workers without --force wait."
        yield Finding("maintenance-mode", "warning", host.name, message, "Run `invoke up`.")
    if host.app and host.app.horizon_paused:
        yield Finding("queue-paused", "warning", host.name, "Horizon is paused.", "Run `invoke resume`.")
    elif host.app and host.app.paused_supervisors:
        message = f"Horizon has paused its supervisor {words.some(host.app.paused_supervisors)}."
        yield Finding("queue-paused", "warning", host.name, message, "Run `invoke resume`.")


def missing_table(host: Host) -> Iterator[Finding]:
    tables = [(store, "queue:table", "no job can be queued") for store in host.connections_in_use().values()]
    if host.app and (host.takers or host.needs_workers):
        tables.append((host.app.failed, "queue:failed-table", "a job that fails is lost"))
    for store, command, harm in tables:
        if store.missing:
            fix = f"Run `php artisan {command}` in the project, commit the migration, and run `invoke deploy`."
            yield Finding("missing-table", "error", host.name, f"There is no table {store.table}, so {harm}.", fix)


def clock_drift(snapshot: Snapshot) -> Iterator[Finding]:
    clocks = {host.name: host.clock for host in snapshot.hosts if host.clock}
    if clocks:
        ahead, behind = max(clocks, key=lambda name: clocks[name][0]), min(clocks, key=lambda name: clocks[name][1])
        gap = clocks[ahead][0] - clocks[behind][1]
        if gap > _MOST_DRIFT:
            message = (
                f"The clock of {ahead} is {words.span(gap)} ahead of {behind}'s, which shifts delays and retry_after."
            )
            yield Finding("clock-drift", "warning", ahead, message, "On both, run: sudo timedatectl set-ntp true")
