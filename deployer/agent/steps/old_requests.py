"""Waiting, after the switch, for the old release's requests: a migration could take away what they use."""

from __future__ import annotations

import fcntl
import os
import signal
import time

from ..run import Run

# From PHP-FPM taking a request to its showing at the gate.
_QUIET_SECONDS = 0.15


def show_at_gate(run: Run) -> bool:
    """Those that began during this run. OPcache may never load a gate that was added later."""
    old = run.gates.old
    return bool(old and old.is_installed and not old.installed_at and not run.is_octane)


def end(run: Run, deadline: float) -> bool:
    """For those that nothing shows, `migrate.grace` stands in. Maintenance mode has had that already."""
    if not _are_possible(run):
        return True
    old, script, last_busy = run.gates.old, _script(run), time.time()
    since = run.gates.opened_at if show_at_gate(run) else run.switched_at
    unseen_until = 0 if run.is_lowered else since + run.config.migrate.grace

    def is_busy() -> bool:
        return bool(old and old.has_requests()) or bool(script and _is_open(script))

    def are_done() -> bool:
        nonlocal last_busy
        last_busy = time.time() if is_busy() else last_busy
        return time.time() > max(unseen_until, last_busy + _QUIET_SECONDS)

    if is_busy():
        run.context.status(f"Waiting for the requests to release {run.previous}")
    return run.until(are_done, deadline) or not is_busy()


def await_or_note(run: Run, deadline: float) -> None:
    """Before a migration that cannot be put off."""
    if not end(run, deadline):
        run.context.note(
            f"A request to release {run.previous} was still running when the migration began, and may have failed. "
            "Raise `migrate.hold` to wait longer."
        )
    note_the_unseen(run)


def note_the_unseen(run: Run) -> None:
    """Octane's need no watching: its old workers are seen to go."""
    if _are_possible(run) and not run.is_octane and not (show_at_gate(run) and _script(run)):
        run.context.note(
            f"Release {run.previous} is set up so that not all of its requests can be seen. "
            f"One that outlasted `migrate.grace` ({run.config.migrate.grace:g} s) may fail under the migration."
        )


def usual_deadline(run: Run) -> float:
    return time.time() + max(run.config.migrate.hold, run.config.migrate.grace)


def _are_possible(run: Run) -> bool:
    return bool(run.previous) and "web" in run.context.host.roles


def _script(run: Run) -> str | None:
    """The old index.php, if it is open just while a request runs. On NFS, even a file that nothing uses seems open."""
    from ..needs import web_config

    release = run.site.release(run.previous or "")
    script = f"{release}/public/index.php"
    is_own = run.site.release_of(os.path.realpath(script)) == run.previous
    can_tell = is_own and _is_open(script) is not None and not _is_open(f"{release}/composer.json")
    return script if can_tell and not web_config.may_cache_open_files() else None


def _is_open(script: str) -> bool | None:
    """PHP-FPM 8.1 and later keeps a request's script open, whatever its account, and Linux then refuses us a lease."""
    try:
        with open(script, "rb") as file:
            if os.fstat(file.fileno()).st_nlink > 1:  # It may be another release's too.
                return None
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would end us, if a request came just now.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except BlockingIOError:
        return True
    except OSError:  # Only a file's owner gets one, and not on every file system.
        return None
    return False
