"""Queue workers on a lab server: start them, and read what really runs. Shares no code with the product."""

import re
from dataclasses import dataclass
from shlex import quote

from lab.shell import Shell
from lab.system import wait_until

SITE = "/var/www/app"
CURRENT = f"{SITE}/current"
WORKER = f"/usr/bin/php {CURRENT}/artisan queue:work --sleep=1"
HORIZON = f"/usr/bin/php {CURRENT}/artisan horizon"
SIGCONT_BIT = 0x20000

Option = str | int | bool | None

SCAN = r"""
ps -ww -eo pid=,ppid=,user:32=,caught=,comm=,args= | while read -r pid ppid user caught name args; do
    [[ $name == php* && $args == *artisan* ]] || continue
    links=$(readlink /proc/$pid/cwd /proc/$pid/fd/3) || continue
    printf '%s\t' $pid $ppid $user $caught "$args" "${links/$'\n'/$'\t'}"; echo
done
"""


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    user: str
    args: str
    cwd: str
    script: str
    catches_sigcont: bool

    @property
    def command(self) -> str:
        """The artisan command, such as queue:work."""
        return next(iter(self.args.partition("artisan")[2].split()), "")

    @property
    def release(self) -> str | None:
        """The directory of the artisan script that PHP holds open."""
        found = re.search(r"([^/]+)/artisan( \(deleted\))?$", self.script)
        return found[1] if found else None


class Workers(Shell):
    def processes(self) -> list[Process]:
        """Every running artisan command."""
        rows = (line.split("\t")[:7] for line in self.infra.check_output(SCAN).splitlines())
        return [
            Process(int(pid), int(parent), user, args, cwd, script, bool(int(caught, 16) & SIGCONT_BIT))
            for pid, parent, user, caught, args, cwd, script in rows
        ]

    def workers(self) -> list[Process]:
        return [process for process in self.processes() if process.command in ("queue:work", "horizon:work")]

    def wait_for_workers(self, count: int, release: str | None = None, timeout: float = 60) -> list[Process]:
        """Wait until exactly `count` workers run, all in their loop, and all on `release` if one is given."""

        def settled() -> bool:
            seen[:] = self.workers()
            return len(seen) == count and all(one.catches_sigcont and release in (None, one.release) for one in seen)

        seen: list[Process] = []
        try:
            wait_until(settled, timeout, f"{count} workers on {release or 'any release'}")
        except TimeoutError as error:
            raise TimeoutError(f"{error}; {self.name} has {seen}") from None
        return seen

    def supervisor(
        self,
        name: str = "worker",
        count: int = 2,
        command: str = WORKER,
        directory: str | None = CURRENT,
        user: str = "deploy",
        **options: Option,
    ) -> None:
        """Add or replace a Supervisor program. Options are its keys, and None leaves one out."""
        program: dict[str, Option] = {
            "command": command,
            "process_name": "%(program_name)s_%(process_num)02d",
            "numprocs": count,
            "directory": directory,
            "user": user,
            "autorestart": True,
            "stopwaitsecs": 3600,
            "redirect_stderr": True,
            "stdout_logfile": "/var/log/supervisor/%(program_name)s_%(process_num)02d.log",
        }
        self.write(f"/etc/supervisor/conf.d/{name}.conf", _section(f"program:{name}", program | options))
        self.run("""
            if systemctl -q is-active supervisor; then supervisorctl update; exit; fi
            ln -sf /usr/lib/systemd/system/supervisor.service /etc/systemd/system/multi-user.target.wants/
            systemctl start supervisor
        """)
        wait_until(lambda: self.exists("/run/supervisor.sock"), what="Supervisor's socket")

    def allow_supervisorctl(self) -> None:
        """Give Supervisor's socket to deploy. Call it before `supervisor`."""
        self.run("sed -i '/^chmod=/a chown=deploy:deploy' /etc/supervisor/supervisord.conf")

    def systemd(
        self,
        name: str = "worker",
        count: int = 2,
        command: str = WORKER,
        directory: str | None = CURRENT,
        user: str = "deploy",
        kind: str = "template",
        **options: Option,
    ) -> list[str]:
        """Add and start units, and return their names. Options are unit keys, and None leaves one out.

        `kind` is "template" (worker@1, worker@2), "plain" (worker-1, worker-2; just worker if `count` is 1)
        or "user" (a template under the account's own systemd).
        """
        own = kind == "user"
        numbers = range(1, count + 1)
        if kind == "plain":
            units = files = [f"{name}.service"] if count == 1 else [f"{name}-{n}.service" for n in numbers]
        else:
            units, files = [f"{name}@{n}.service" for n in numbers], [f"{name}@.service"]
        service: dict[str, Option] = {"User": None if own else user, "WorkingDirectory": directory}
        service |= {"ExecStart": command, "Restart": "always", **options}
        limits = {key: service.pop(key) for key in options if key.startswith("StartLimit")}
        text = _section("Unit", limits) + _section("Service", service)
        text += _section("Install", {"WantedBy": "default.target" if own else "multi-user.target"})
        folder, owner = (f"/home/{user}/.config/systemd/user", user) if own else ("/etc/systemd/system", "root")
        for file in files:
            self.write(f"{folder}/{file}", text, owner=owner)
        if own:
            self.run(f"""
                systemctl unmask user@.service
                systemd-run -q --scope loginctl enable-linger {user}
                systemctl start user@$(id -u {user})
            """)
        systemctl = "XDG_RUNTIME_DIR=/run/user/$UID systemctl --user" if own else "systemctl"
        self.run(f"{systemctl} enable --now {' '.join(units)}", user=owner)
        return units

    def spawn(self, command: str = WORKER, directory: str = CURRENT, user: str = "deploy") -> None:
        """Start a bare process, as `nohup` in a login session does: nothing restarts it."""
        inner = f"cd {quote(directory)}; unset INVOCATION_ID; setsid -f {command} </dev/null &>/dev/null"
        self.run(f"systemd-run -q --scope --slice=user --uid={user} --gid={user} bash -ec {quote(inner)}")


def _section(title: str, options: dict[str, Option]) -> str:
    values = {key: str(value).lower() if isinstance(value, bool) else value for key, value in options.items()}
    return f"[{title}]\n" + "".join(f"{key}={value}\n" for key, value in values.items() if value is not None)
