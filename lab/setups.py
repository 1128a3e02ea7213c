"""The ways that people run workers. The tests and the soak deploy onto each."""

from collections.abc import Callable
from dataclasses import dataclass, field

from lab import faults
from lab.project import Project
from lab.server import Server
from lab.workers import CURRENT, HORIZON, SITE, WORKER


@dataclass(frozen=True)
class Setup:
    """`start` is called on a server with a live release."""

    start: Callable[[Server], object]
    workers: int = 2
    env: dict[str, str] = field(default_factory=dict)
    horizon: dict[str, object] | None = None
    evidence: str = "cwd and open script"
    recycles: bool = False  # So a worker may be between two lives.
    is_managed: bool = True  # By Supervisor or systemd.
    outlives_kills: bool = False  # Its manager soon replaces a worker that keeps dying. Horizon waits a minute.

    def untruth(self, server: Server, release: str, is_dying: bool = False) -> str:
        """Right after a deploy: what belies that this release runs, or nothing."""
        old = [process for process in server.processes() if process.release not in (None, release)]
        if old:
            return f"these run other code: {old}"
        try:
            server.wait_for_workers(self.workers, release, timeout=30 if self.recycles or is_dying else 0)
        except TimeoutError as error:
            return str(error)
        return ""


def use_predis(server: Server, project: Project) -> None:
    """In place of phpredis. Call it before the first deploy."""
    faults.on_boot(project, "require_once '/usr/share/php/Predis/autoload.php';")
    server.set_env(REDIS_CLIENT="predis")


def open_to(server: Server, user: str) -> None:
    """Let another account run the live release, as its owner would have had to."""
    server.run(f"""
        setfacl -m u:{user}:r {SITE}/shared/.env {CURRENT}/bootstrap/cache/config.php
        setfacl -R -m u:{user}:rwX,d:u:{user}:rwX,d:u:deploy:rwX {SITE}/shared/storage
    """)


def _as_www_data(sudo: bool, command: str = WORKER, count: int = 2) -> Callable[[Server], None]:
    def start(server: Server) -> None:
        open_to(server, "www-data")
        if sudo:
            server.write("/etc/sudoers.d/deploy", "deploy ALL=(www-data) NOPASSWD: ALL\n", mode=0o440)
        server.supervisor(user="www-data", command=command, count=count)

    return start


def _wrapped(server: Server) -> None:
    """One wrapper that becomes its worker, and one that stays as its parent. Both use a versioned PHP."""
    php = server.run("readlink -f /usr/bin/php").stdout.strip()
    for name, prefix in (("becomes", "exec "), ("stays", "")):
        script = f"#!/bin/sh\ncd {CURRENT}\n{prefix}{php} -d memory_limit=256M artisan queue:work --sleep 1\nexit $?\n"
        server.write(f"/usr/local/bin/{name}", script, mode=0o755)
    server.supervisor(count=1, command="/usr/local/bin/becomes", directory=None)
    server.systemd(count=1, command="/usr/local/bin/stays", directory=None, kind="plain")


def _pools(server: Server) -> None:
    server.supervisor("mail", count=1, command=f"{WORKER} --queue=mail,default")
    server.supervisor("reports", count=1, command=f"{WORKER} database --queue=reports")
    server.systemd("main", count=1)


def _shell_loop(server: Server) -> None:
    server.spawn(f"sh -c 'while :; do {WORKER}; done'", directory="/")


def _started_by_us(server: Server) -> None:
    server.allow_sudo("/usr/bin/supervisorctl, /usr/bin/systemctl")
    server.supervisor(count=1, autorestart="unexpected")
    server.systemd("unit", count=1, Restart="on-failure")


def _horizon_beside_workers(server: Server) -> None:
    server.systemd("horizon", count=1, command=HORIZON, kind="plain")
    server.supervisor(count=1)


SETUPS = {
    "supervisor": Setup(lambda server: server.supervisor(), outlives_kills=True),
    "supervisor-without-directory": Setup(lambda server: server.supervisor(directory=None), evidence="open script"),
    "systemd-template": Setup(lambda server: server.systemd()),
    "systemd-plain": Setup(
        lambda server: server.systemd(kind="plain", command="/usr/bin/php artisan queue:work --sleep=1")
    ),
    "systemd-user": Setup(lambda server: server.systemd(kind="user")),
    "another-user-with-sudo": Setup(_as_www_data(sudo=True), outlives_kills=True),
    "another-user-without-sudo": Setup(_as_www_data(sudo=False), evidence="inferred"),
    "wrapper-scripts": Setup(_wrapped),
    "several-pools": Setup(_pools, workers=3),
    "shell-loop": Setup(_shell_loop, workers=1, evidence="open script", is_managed=False),
    "started-by-us": Setup(_started_by_us),
    "database-queue-and-cache": Setup(
        lambda server: server.supervisor(), env={"QUEUE_CONNECTION": "database", "CACHE_STORE": "database"}
    ),
    "file-cache": Setup(lambda server: server.systemd(), env={"CACHE_STORE": "file"}),
    "array-cache": Setup(lambda server: server.systemd(), env={"CACHE_STORE": "array"}),
    "block-for-0": Setup(lambda server: server.systemd(), env={"REDIS_BLOCK_FOR": "0"}),
    "max-jobs": Setup(
        lambda server: server.systemd(command=f"{WORKER} --max-jobs=2", StartLimitIntervalSec=0), recycles=True
    ),
    "max-jobs-under-supervisor": Setup(
        lambda server: server.supervisor(command=f"{WORKER} --max-jobs=6", startsecs=0), recycles=True
    ),
    "horizon": Setup(lambda server: server.supervisor("horizon", count=1, command=HORIZON), horizon={}),
    "horizon-beside-workers": Setup(_horizon_beside_workers, workers=3, horizon={}),
    "horizon-as-another-user": Setup(_as_www_data(sudo=True, command=HORIZON, count=1), horizon={}),
}
