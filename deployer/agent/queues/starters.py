"""What is set up to run a site's scheduler: cron lines, systemd timers and `schedule:work`."""

from __future__ import annotations

import glob
import os
import pwd
import re
import time
from typing import TYPE_CHECKING, Iterator, Mapping, Sequence

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ...protocol.queues.schedule import EVERY_MINUTE, Starter
from .. import commands
from ..processes import privileges
from ..processes.census import Observation
from ..processes.slots import wrapper_lines
from ..site.paths import Site

if TYPE_CHECKING:
    from .root import Root

_SPOOLS = ("/var/spool/cron/crontabs", "/var/spool/cron")
_CRONTAB, _CRON_D = "/etc/crontab", "/etc/cron.d"
_LINE = re.compile(r"^[ \t]*(@\w+|[\d*]\S*(?:[ \t]+\S+){4})[ \t]+(.*)(\n?)", re.MULTILINE)
_OTHER_ACCOUNT = re.compile(r"\b(sudo|su|runuser|setpriv)\b")
_MINUTELY = re.compile(r"minutely|(\*-\*-\* )?\*:(\*|0?0/1)(:0?0)?")


def find(site: Site, observation: Observation, closed: Mapping[str, str] | None = None) -> list[Starter]:
    """`closed` is what `closed_files` gave."""
    return [*_of_cron(site, observation, closed or {}), *_of_timers(site), *_of_workers(observation)]


def closed_files(root: Root) -> dict[str, str] | None:
    """By path: all crontabs, and the scripts in them that only root can read. None if we cannot be root."""
    try:
        listed = root.output('find -L "$@" -maxdepth 1 -type f 2>/dev/null; :', *_SPOOLS, _CRONTAB, _CRON_D)
        tables = {path: read_text(path) or root.read(path) for path in listed.splitlines()}
        words = {word for text in tables.values() for *_, rest, _ in _LINE.findall(text) for word in _words(rest)}
        paths = [word for word in words if word.startswith("/") and not os.access(word, os.R_OK)]
        # Any other script may hold secrets, which must not reach our log.
        script = 'for path; do test -f "$path" && head -c 65536 "$path" | grep -q schedule:run && echo "$path"; done; :'
        return {**{path: root.read(path) for path in root.output(script, "/", *paths).splitlines()}, **tables}
    except Failure:
        return None


def cron_runs(observation: Observation) -> bool:
    if 1 not in observation.table:  # /proc hides other accounts' processes.
        return any(map(os.path.exists, ["/run/crond.pid", "/run/cron.pid"]))
    return any(os.path.basename(one.argv[0]) in ("cron", "crond") for one in observation.table.values())


def _of_cron(site: Site, observation: Observation, closed: Mapping[str, str]) -> Iterator[Starter]:
    me = privileges.user_name(os.geteuid())
    paths = [_CRONTAB, *(path for directory in (_CRON_D, *_SPOOLS) for path in glob.glob(f"{directory}/*"))]
    texts = {**{path: read_text(path) for path in sorted(paths)}, **closed}
    owned = {os.path.basename(path): text for path, text in texts.items() if text and os.path.dirname(path) in _SPOOLS}
    if me not in owned and os.geteuid():
        own = commands.run(["crontab", "-l"])
        owned[me] = own.output if own.ok else ""
    tables = [(path, "", text) for path, text in texts.items() if path == _CRONTAB or os.path.dirname(path) == _CRON_D]
    for name, owner, text in [*tables, *((f"the crontab of {user}", user, text) for user, text in owned.items())]:
        for when, rest, newline in _LINE.findall(text):
            # An account's own crontab has no column for it.
            user, command = (owner, rest) if owner else [*rest.split(None, 1), "", ""][:2]
            scripts = [part for word in _words(command) for part in closed.get(word, "").splitlines()]
            route = _route(site, command, _home(user), [part for part in scripts if not part.lstrip().startswith("#")])
            if route:
                flaw, fix = _cron_flaw("" if owner else name, user, command, bool(newline), observation)
                user = "" if _OTHER_ACCOUNT.search(command) else user
                times = " ".join(when.split())
                times = EVERY_MINUTE if times == "*/1 * * * *" else times
                changed = next(filter(os.path.exists, _SPOOLS), "") if owner else name
                yield Starter("cron", name, user, times, _pin(route), flaw, fix, age=_age(changed))


def _cron_flaw(path: str, user: str, command: str, has_newline: bool, observation: Observation) -> tuple[str, str]:
    if not cron_runs(observation):
        unit = "cron" if os.path.exists("/etc/debian_version") else "crond"
        return "cron is not running", f"Run: sudo systemctl enable --now {unit}"
    if os.path.exists("/etc/debian_version") and not re.fullmatch(r"[\w-]*", os.path.basename(path)):
        return "cron ignores a file with such a name", "Rename it, with only letters, digits, - and _."
    if os.path.exists(path) and (os.stat(path).st_uid or os.stat(path).st_mode & 0o022):
        return (
            "cron ignores a file that others than root may write",
            f"Run: sudo chown root {path} && sudo chmod 644 {path}",
        )
    if path and not has_newline:
        return "cron ignores a file whose last line has no line break", "Add one."
    if user and not _home(user):
        return f"there is no account named {user}", "Put the site's account after the five times."
    if re.search(r"(\$\([^)]*|`[^`]*)(?<!\\)%", command):
        return "cron ends the command at its first %", "Write each % as \\%."
    return "", ""


def _of_timers(site: Site) -> Iterator[Starter]:
    me = privileges.user_name(os.geteuid())
    for directory, flags in (("/etc/systemd/system", []), (os.path.expanduser("~/.config/systemd/user"), ["--user"])):
        for path in sorted(glob.glob(f"{directory}/*.timer")):
            timer, name = _unit_settings(path), os.path.basename(path)
            service = _unit_settings(f"{directory}/{timer.get('Unit') or name[:-5] + 'service'}")
            command = service.get("ExecStart", "")
            detached = re.search(r"systemd-run .*--uid=(\S+)", command)
            user = detached[1] if detached else service.get("User") or (me if flags else "root")
            home = _home(user)
            route = _route(site, command.replace("%h", home), service.get("WorkingDirectory", "/").replace("%h", home))
            if not route:
                continue
            asked = ["systemctl", *flags, "is-active", name]
            state = commands.run(asked, env={"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"}).output.strip()
            is_off = state in ("inactive", "failed")
            yield Starter(
                "timer",
                path,
                "" if _OTHER_ACCOUNT.search(command) else user,
                EVERY_MINUTE if _MINUTELY.fullmatch(timer.get("OnCalendar", "")) else "",
                _pin(route),
                f"the timer is {state}" * is_off,
                f"Run: {'systemctl --user' if flags else 'sudo systemctl'} enable --now {name}" * is_off,
                kills_background=not detached and service.get("KillMode") not in ("process", "none"),
                age=_age(path),
            )


def _unit_settings(path: str) -> dict[str, str]:
    text = "\n".join(map(read_text, [path, *sorted(glob.glob(f"{glob.escape(path)}.d/*.conf"))]))
    return dict(re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)\s*$", text.replace("\\\n", " "), re.MULTILINE))


def _of_workers(observation: Observation) -> Iterator[Starter]:
    running = [worker for worker in observation.workers if "schedule:work" in worker.process.argv]
    for worker in running:
        name = worker.slot.config_file if worker.slot else f"schedule:work (pid {worker.process.pid})"
        yield Starter("schedule:work", name, worker.user, age=observation.at - worker.process.started)
    for slot in observation.slots:
        if "schedule:work" in slot.launch.command and slot.wanted and all(one.slot is not slot for one in running):
            fix = f"Run: {slot.manager.start_command([slot])}"
            yield Starter("schedule:work", slot.config_file, slot.user, flaw=f"{slot.name} is not running", fix=fix)


def _route(site: Site, command: str, directory: str, closed_lines: Sequence[str] = ()) -> str:
    """How a command that runs `schedule:run` enters the site. Empty for any other."""
    command = re.sub(r"(?<![\w/])~(?=/)|\$HOME\b|\$\{HOME}", lambda _: directory, command.partition(" #")[0])
    text = " ".join([command, *wrapper_lines(_words(command), directory), *closed_lines])
    if "schedule:run" not in text:
        return ""
    # Where its output goes says nothing of whose scheduler it is.
    paths = [os.path.join(directory or "/", word) for word in ["", *_words(re.sub(r">+\s*\S+", "", text))]]
    routes = [site.route(path) or ("current" if site.release_of(os.path.realpath(path)) else "") for path in paths]
    return next(filter(None, reversed(routes)), "")


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s;&|()<>='\"]+", text)


def _pin(route: str) -> str:
    return "" if route == "current" or "$" in route else os.path.basename(route)


def _home(user: str) -> str:
    try:
        return pwd.getpwnam(user).pw_dir
    except KeyError:
        return ""


def _age(path: str) -> float | None:
    return time.time() - os.path.getmtime(path) if os.path.exists(path) else None
