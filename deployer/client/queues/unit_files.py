"""The text of Supervisor programs, systemd units and sudoers lines. Nothing here touches a server."""

import math
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from deployer.client.queues import unit_scheduler
from deployer.config.queues import Daemon, Pool, Units
from deployer.protocol.failure import Failure
from deployer.protocol.queues.logs import journal_command
from deployer.protocol.queues.units import File, Plan, UnitFacts, mark_of

_STOP_MARGIN = 30
_RETRY_MARGIN = 5
# --memory is checked between jobs, so one job must have room to pass it.
_MEMORY_HEADROOM = 4
_LIMIT_SECONDS = 30


@dataclass(frozen=True)
class _Program:
    name: str
    arguments: str
    processes: int
    timeout: float
    sleep: float = 3
    memory: int | None = None


def plan(
    settings: Units, mode: str, facts: UnitFacts, roles: Collection[str] = ("worker",), scheduler: str = ""
) -> Plan:
    """`scheduler` is "cron" or "timer" on the host that gets one."""
    if facts.user == "root":
        raise Failure("Workers must not run as root, which owns the site.", "Set `units.user` in deploy.toml.")
    for path in (facts.root, facts.php):
        if not re.fullmatch(r"/[\w./+@-]+", path):
            raise Failure(f"`invoke units` needs a full path with no spaces or quotes, not {path}.")
    site = settings.name or re.sub(r"[^A-Za-z0-9]+", "-", facts.root.rpartition("/")[2]).strip("-") or "laravel"
    manager, mark = _manager(settings, facts), mark_of(facts.root)
    programs = _programs(settings, mode, site, facts) if "worker" in roles else []
    programs += [_daemon(daemon, site, manager) for daemon in settings.daemons if set(daemon.roles) & set(roles)]
    if manager == "supervisor":
        names = [f"{one.name}:{one.name}_{number:02}" for one in programs for number in range(one.processes)]
        texts = {facts.supervisor_pattern.replace("*", site): "\n".join(_program(one, facts) for one in programs)}
    else:
        names = [f"{one.name}@{number + 1}.service" for one in programs for number in range(one.processes)]
        texts = {f"/etc/systemd/system/{one.name}@.service": _unit(one, facts) for one in programs}
    files = [File(manager, path, f"{mark}\n{text}") for path, text in texts.items() if text]
    if scheduler:
        files += [
            File(scheduler, path, f"{mark}\n{text}")
            for path, text in unit_scheduler.texts(scheduler, site, facts).items()
        ]
    if names:
        rules = "".join(f"{line}\n" for line in _sudoers(manager, names, facts))
        files.append(File("sudoers", f"/etc/sudoers.d/{site}-workers", f"{mark}\n{rules}"))
    return Plan(manager, mark, names, files)


def _manager(settings: Units, facts: UnitFacts) -> str:
    usual = "supervisor" if facts.supervisor_runs or not facts.has_systemd else "systemd"
    manager: str = next(iter(facts.in_use), usual) if settings.manager == "auto" else settings.manager
    if not (facts.supervisor_pattern if manager == "supervisor" else facts.has_systemd):
        raise Failure(f"This host has no {manager} to add to.", "Install it, or set `units.manager` in deploy.toml.")
    return manager


def _programs(settings: Units, mode: str, site: str, facts: UnitFacts) -> list[_Program]:
    has_horizon = facts.horizon_timeout is not None
    if mode == "horizon" and not has_horizon:
        raise Failure('`workers.mode` is "horizon", but the live release has no config/horizon.php.')
    pools = [_pool(pool, site, facts) for pool in settings.pools]
    if mode == "none":
        return pools
    if mode == "horizon" or (mode != "queue" and has_horizon and not pools):
        return [_Program(f"{site}-horizon", "horizon", 1, facts.horizon_timeout or 3600), *pools]
    return pools or [_pool(Pool(), site, facts)]


def _pool(pool: Pool, site: str, facts: UnitFacts) -> _Program:
    name = pool.connection or facts.default
    connection = facts.connections.get(name)
    if not connection or connection.driver in ("sync", "null"):
        has = f"has the driver {connection.driver}" if connection else "is not in config/queue.php"
        fix = "Set QUEUE_CONNECTION in .env and deploy, or give the pool a `connection`.\n"
        fix += 'For a site without queues, set `workers.mode = "none"`.'
        raise Failure(f"The pool {pool.name} cannot work: the queue connection {name} {has}.", fix)
    retry_after = connection.retry_after or math.inf
    timeout = pool.timeout or int(max(1, min(60, retry_after - _RETRY_MARGIN)))
    if timeout >= retry_after:
        message = f"The pool {pool.name} has a timeout of {timeout} s, but {name} has a retry_after of {retry_after:g}."
        raise Failure(message, f"Set 'retry_after' => {timeout + _STOP_MARGIN} in config/queue.php, and deploy first.")
    # With no connection named, the workers follow a change of QUEUE_CONNECTION.
    words = ["queue:work", pool.connection, pool.queues and f"--queue={','.join(pool.queues)}", f"--sleep={pool.sleep}"]
    words += [f"--tries={pool.tries}", (pool.backoff and f"--backoff={pool.backoff}") or None, f"--timeout={timeout}"]
    words += [f"--memory={pool.memory}", f"--max-time={pool.max_time}"]
    arguments = " ".join(str(word) for word in words if word)
    return _Program(f"{site}-{pool.name}", arguments, pool.processes, timeout, pool.sleep, pool.memory)


def _daemon(daemon: Daemon, site: str, manager: str) -> _Program:
    words = shlex.split(daemon.command)
    if manager == "systemd":  # It has quotes of its own, and expands $ inside them.
        escaped = (re.sub(r'["\\]', r"\\\g<0>", word).replace("$", "$$") for word in words)
        arguments = " ".join(word if re.fullmatch(r"[\w:=,./@+-]+", word) else f'"{word}"' for word in escaped)
    else:
        arguments = shlex.join(words)
    timeout = daemon.stop_timeout - _STOP_MARGIN
    return _Program(f"{site}-{daemon.name}", arguments.replace("%", "%%"), daemon.processes, timeout)


def _program(program: _Program, facts: UnitFacts) -> str:
    return f"""\
[program:{program.name}]
command={facts.php} {facts.root}/current/artisan {program.arguments}
directory={facts.root}/current
user={facts.user}
process_name=%(program_name)s_%(process_num)02d
numprocs={program.processes}
autorestart=true
startretries=10
stopwaitsecs={program.timeout + _STOP_MARGIN:.0f}
killasgroup=true
redirect_stderr=true
stdout_logfile={facts.supervisor_logs}/%(program_name)s_%(process_num)02d.log
"""


def _unit(program: _Program, facts: UnitFacts) -> str:
    # A proven deploy takes over 2 s, and in maintenance mode a worker may leave after each sleep. A crash is quicker.
    burst = math.ceil(_LIMIT_SECONDS / min(program.sleep, 2)) + 1
    memory = f"MemoryMax={program.memory * _MEMORY_HEADROOM}M\n" if program.memory else ""
    return f"""\
[Unit]
Description={program.name} %i
After=network-online.target redis-server.service redis.service mariadb.service mysql.service postgresql.service
StartLimitIntervalSec={_LIMIT_SECONDS}
StartLimitBurst={burst}

[Service]
User={facts.user}
WorkingDirectory={facts.root}/current
ExecStart={facts.php} {facts.root}/current/artisan {program.arguments}
Restart=always
RestartSec=0.1
TimeoutStopSec={program.timeout + _STOP_MARGIN:.0f}
{memory}
[Install]
WantedBy=multi-user.target
"""


def _sudoers(manager: str, names: Sequence[str], facts: UnitFacts) -> Iterator[str]:
    """As root, whole commands with no wildcard. --no-pager keeps journalctl from starting a shell."""

    def line(user: str, commands: Sequence[Sequence[str]]) -> str:
        spelled = [" ".join([facts.programs[program], *words]).replace(":", "\\:") for program, *words in commands]
        return f"{facts.account} ALL=({user}) NOPASSWD: " + ", \\\n    ".join(spelled)

    if manager == "supervisor":
        yield line("root", [("supervisorctl", "status"), *(("supervisorctl", "start", name) for name in names)])
    else:
        yield line("root", [("systemctl", verb, name) for name in names for verb in ("reset-failed", "start")])
        tails = [("journalctl", "-q", "--no-pager", "-o", "cat", "-n", "15", "-u", name) for name in names]
        reads = [journal_command(name, follow) for name in names for follow in (False, True)]
        yield line("root", [*tails, *reads])
    if facts.user != facts.account:
        yield line(facts.user, [("readlink",), ("kill",)])  # sudo-rs takes no wildcard in an argument.
