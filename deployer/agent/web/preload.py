"""`opcache.preload`: PHP-FPM loads those classes once, so they follow the switch only by a reload."""

from __future__ import annotations

import glob
import os
import re
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Callable, Iterator, NamedTuple, Sequence

from ...protocol.cuts import read_text, tail
from ...protocol.failure import Failure
from .. import commands
from ..processes import privileges, procfs
from ..processes.procfs import Process, Table
from ..site.paths import Site

if TYPE_CHECKING:
    from ..context import Context

_MASTER = re.compile(r"php-fpm[\d.]*: master process \((.+)\)")
# From the directory of php-fpm.conf, in the order that PHP reads them: Debian's, Red Hat's and PHP's own layout.
_INI_FILES = ("php.ini", "php/php.ini", "conf.d/*.ini", "php.d/*.ini", "php/conf.d/*.ini")
_HOOK_THAT_RELOADS = re.compile(r"fpm.*\b(reload|restart)|\b(reload|restart).*fpm")
_DRAIN_SECONDS = 15


class Fpm(NamedTuple):
    title: str
    config_file: str
    unit: str
    script: str
    grace: int  # process_control_timeout: at 0, a reload cuts off the running requests.

    def master(self, table: Table) -> Process | None:
        return next((process for process in table.values() if process.argv[0].strip() == self.title), None)


def setting(text: str, name: str) -> str:
    """The last value that an ini file gives it."""
    values = re.findall(rf"""(?m)^[ \t]*{re.escape(name)}[ \t]*=[ \t]*("[^"\n]*"|'[^'\n]*'|[^;\n]*)""", text)
    return str(values[-1]).strip().strip("\"'") if values else ""


def find(context: Context, table: Table) -> list[Fpm]:
    """Those that preload this site's code, and that no hook of the user's reloads."""
    found = []
    for process in table.values():
        title = _MASTER.match(process.argv[0])
        if not title or procfs.in_container(process.pid):
            continue
        directory = glob.escape(os.path.dirname(title[1]))
        paths = [path for pattern in _INI_FILES for path in sorted(glob.glob(f"{directory}/{pattern}"))]
        script = setting("\n".join(map(read_text, paths)), "opcache.preload")
        if script and (context.site.route(script) or context.site.link in read_text(script)):
            unit = re.search(r"/([^/\n]+)\.service$", procfs.read(process.pid, "cgroup"), re.MULTILINE)
            grace = re.match(r"(\d+)(m?)", setting(read_text(title[1]), "process_control_timeout"))
            seconds = int(grace[1]) * (60 if grace[2] else 1) if grace else 0
            found.append(Fpm(title[0], title[1], unit[1] if unit else "php-fpm", script, seconds))
    hooks = [hook for hook in context.config.hooks if hook.after == "switch" or hook.before == "health"]
    return [] if any(_HOOK_THAT_RELOADS.search(hook.run) for hook in hooks) else found


def allowed_reload(listing: str, unit: str) -> list[str]:
    """The command that reloads that unit, if `sudo -l` lists one that needs no password."""
    lines = re.findall(r"(?m)^\s*\((?:ALL|root)\b[^)]*\).*?NOPASSWD: (?:[A-Z]+: )*(.*?)(?:, PASSWD:.*)?$", listing)
    rules = [rule.strip() for line in lines for rule in line.split(",")]
    ways = {"systemctl": (f"reload {unit}", f"reload {unit}.service"), "service": (f"{unit} reload",)}
    for program, _, pattern in (rule.partition(" ") for rule in rules):
        for arguments in ways.get(os.path.basename(program), ()):
            if fnmatchcase(arguments, pattern or "*"):
                return ["sudo", "-n", program, *arguments.split()]
    return []


def _reload_command(fpm: Fpm) -> list[str]:
    return allowed_reload(commands.run(["sudo", "-n", "-l"], env={"LC_ALL": "C"}).output, fpm.unit)


def obstacle(site: Site, fpm: Fpm, table: Table) -> Failure | None:
    """Why its preloaded classes cannot move with no failed request."""
    master, said = fpm.master(table), f"PHP-FPM preloads this site's code (opcache.preload = {fpm.script})"
    if (site.route(fpm.script) or "").startswith("releases/"):
        return Failure(f"{said}, always from that release.", f"Name it through {site.link}, and restart PHP-FPM.")
    if not master or privileges.may_signal(master):
        return None
    me, timeout = privileges.user_name(os.geteuid()), f"process_control_timeout = 30s in {fpm.config_file}"
    if not _reload_command(fpm):
        return Failure(
            f"{said}, and {me} may not reload it, so the old classes would go on serving.",
            f"Allow it in sudoers: {me} ALL=(root) NOPASSWD: /usr/bin/systemctl reload {fpm.unit}\n"
            + ("" if fpm.grace else f"Also set {timeout}, and reload PHP-FPM. ")
            + "Or turn preloading off.",
        )
    if not fpm.grace:
        return Failure(f"{said}, and its reload would cut off running requests.", f"Set {timeout}, and reload PHP-FPM.")
    return None


def obstacles(context: Context, table: Table) -> list[Failure]:
    return list(filter(None, (obstacle(context.site, fpm, table) for fpm in find(context, table))))


def require_loadable(context: Context, fpm: Fpm, release: str) -> None:
    """PHP-FPM does not come back from a preload script that fails, for any of its sites."""

    def attempt(directory: str) -> str:
        script = f"{directory}/{fpm.script.partition('/current/')[2]}"
        options = ["enable_cli=1", "file_cache=", "file_cache_only=0", f"preload={script}"]
        words = [word for option in options for word in ("-d", f"opcache.{option}")]
        result = commands.run([context.php, *words, "-r", ""], directory, timeout=context.config.build.timeout)
        return "" if result.ok else tail(result.output) or "It printed nothing."

    error = attempt(context.site.release(release)) if context.site.route(fpm.script) == "current" else ""
    if error and not attempt(context.site.link):
        message = "The new release's preload script fails, so PHP-FPM would not start again."
        raise Failure(message, f"Mend it, or change opcache.preload ({fpm.script}) first.", error)


@contextmanager
def reloading(found: Sequence[Fpm], note: Callable[[str], None]) -> Iterator[None]:
    """Around the switch, which comes just as the old processes stop taking requests.

    nginx names a release in each request, which should not run on the preloaded classes of another.
    """
    table = procfs.scan() if found else {}
    with ExitStack() as suspended:
        held = []
        for fpm in found:
            master = fpm.master(table)
            prefix = privileges.kill_prefix(master) if master else None
            if master and prefix is not None:
                # While the master is stopped, it neither replaces a child nor cuts one short.
                suspended.callback(privileges.Suspension(master, prefix).end)
                children = _children(master, procfs.scan())
                held.append((children, max(fpm.grace, _DRAIN_SECONDS)))
                _quit(children, prefix)
            elif master:
                _set_off(_reload_command(fpm), _children(master, table))
        yield
        for children, seconds in held:
            if not _have_ended(children, seconds):
                note(f"A request still ran after {seconds} s, and may have been cut off by the reload of PHP-FPM.")
        for fpm in found:  # Also where it has begun: it may have been quicker than the switch.
            _reload(fpm, table)
    for fpm in found:
        _have_ended(_children(fpm.master(table), table), fpm.grace + 5)


def _quit(children: Sequence[Process], prefix: Sequence[str]) -> None:
    """Each ends its request first."""
    if all(map(privileges.is_own, children)):
        for child in children:
            privileges.send(child, signal.SIGQUIT)
    else:
        _set_off([*prefix, "kill", "-QUIT", *(str(child.pid) for child in children)], children)


def _set_off(command: Sequence[str], children: Sequence[Process]) -> None:
    """Returns as soon as the first child has left, which is well before sudo has."""
    if command:
        running = threading.Thread(target=commands.run, args=(command,), daemon=True)
        running.start()
        while running.is_alive() and not any(map(procfs.has_ended, children)):
            time.sleep(0.0002)


def _reload(fpm: Fpm, table: Table) -> None:
    master = fpm.master(table)
    if master and privileges.send(master, signal.SIGUSR2):
        return
    # Without a master, the release that we are leaving kept it from starting.
    command = _reload_command(fpm) if master else ["sudo", "-n", "systemctl", "restart", fpm.unit]
    result = commands.run(command) if command else None
    if not (result and result.ok):
        raise Failure(
            "PHP-FPM preloads this site's code, and could not be reloaded.",
            f"Run: sudo systemctl reload-or-restart {fpm.unit}",
            tail(result.output) if result else "",
        )


def _children(master: Process | None, table: Table) -> list[Process]:
    return [process for process in table.values() if master and process.parent == master.pid]


def _have_ended(processes: Sequence[Process], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not all(map(procfs.has_ended, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True
