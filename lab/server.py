"""A Laravel server in a container, and the ways that tests vary it."""

import http.client
import re
import shutil
import uuid
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode

from lab.container import Container
from lab.images import Image
from lab.jobs import RECORDS, JobRun, parse_runs
from lab.system import LabError, call, wait_until
from lab.workers import CURRENT, SITE, Workers

DEPLOY_UID = 1000
MS_REMOUNT = 32
ENV = f"""\
APP_NAME=Lab
APP_ENV=production
APP_KEY=base64:bGFiLWtleS1sYWIta2V5LWxhYi1rZXktbGFiLWtleSE=
APP_DEBUG=false
APP_URL=http://app.test
DB_CONNECTION=sqlite
DB_DATABASE={SITE}/shared/database.sqlite
QUEUE_CONNECTION=redis
CACHE_STORE=redis
REDIS_HOST=127.0.0.1
"""


@dataclass(frozen=True)
class Response:
    status: int
    text: str
    headers: dict[str, str]

    @property
    def release(self) -> str | None:
        """The release that rendered the home page."""
        return self._field("release")

    @property
    def version(self) -> str | None:
        return self._field("version")

    def _field(self, name: str) -> str | None:
        found = re.search(rf"\b{name}=([^\s<]+)", self.text)
        return found[1] if found else None


class Server(Workers):
    """`name` is its SSH alias in a Project: web1, web2, ..."""

    path = SITE

    def __init__(self, name: str, address: str, container: Container, image: Image, hostname: str | None) -> None:
        super().__init__(name, container)
        self.address = address
        self.image = image
        self.hostname = hostname or name

    def __repr__(self) -> str:
        return f"<Server {self.name} at {self.address}>"

    def create_site(self) -> None:
        shared = self.container.www / "app/shared"
        shared.mkdir(parents=True)
        (shared / ".env").write_text(ENV)
        (shared / ".env").chmod(0o640)
        (shared / "database.sqlite").touch()
        for path in (shared.parent, shared, *shared.iterdir()):
            shutil.chown(path, DEPLOY_UID, DEPLOY_UID)

    def wait_for_boot(self) -> None:
        self.container.wait_for_init()
        self.run("systemctl start multi-user.target")

    def wait_until_quiet(self, timeout: float = 120) -> None:
        """Wait until all that SSH sessions started has ended: a deploy still tidies up after it has answered."""
        script = "cat /sys/fs/cgroup/user.slice/*/session-*.scope/cgroup.procs"
        wait_until(lambda: not self.run(script, check=False).stdout, timeout, f"SSH sessions on {self.name} to end")

    def reboot(self) -> None:
        """Cut the power and start again. The disks stay; Redis, which saves nothing, comes back empty."""
        self.container.kill()
        self.container.start(self.image, self.hostname)
        self.wait_for_boot()

    def get(self, path: str = "/", host: str = "app.test", timeout: float = 60) -> Response:
        with closing(http.client.HTTPConnection(self.address, timeout=timeout)) as connection:
            connection.request("GET", path, headers={"Host": host})
            response = connection.getresponse()
            return Response(response.status, response.read().decode(errors="replace"), dict(response.getheaders()))

    def current(self) -> str | None:
        """The name of the release that `current` points at."""
        return self.run(f"readlink {CURRENT}", check=False).stdout.strip().rstrip("/").rpartition("/")[2] or None

    def releases(self) -> list[str]:
        return sorted(self.run(f"ls {SITE}/releases", check=False).stdout.splitlines())

    def artisan(self, arguments: str) -> str:
        return self.run(f"php {CURRENT}/artisan {arguments}", user="deploy").stdout

    def dispatch(self, seconds: float = 0, mode: str = "sleep", id: str | None = None, **options: str | int) -> str:
        """Queue a job and return its id. Modes: sleep, busy, hold, fail. Options: queue, connection, delay."""
        id = id or uuid.uuid4().hex
        response = self.get("/dispatch?" + urlencode({"id": id, "seconds": seconds, "mode": mode, **options}))
        if response.status != 200:
            raise LabError(f"{self.name} answered {response.status} to a dispatch")
        return id

    def let_go(self) -> None:
        """End the jobs in `hold` mode, which no signal short of a kill does."""
        self.run("touch /var/lib/lab/let-go")

    def jobs(self, id: str | None = None) -> list[JobRun]:
        return [run for run in parse_runs(self.read(RECORDS)) if id in (None, run.id)]

    def wait_for_job(self, id: str, finished: bool = True, timeout: float = 60) -> JobRun:
        """Wait until the job has ended here or, with `finished` off, has started."""
        return wait_until(lambda: [run for run in self.jobs(id) if run.end or not finished], timeout, f"job {id}")[0]

    def set_env(self, **values: str | int | None) -> None:
        """Edit shared/.env; None removes a key. A release with a cached config keeps its old values."""
        path = f"{SITE}/shared/.env"
        lines = [line for line in self.read(path).splitlines() if line.partition("=")[0] not in values]
        lines += [f"{key}={value}" for key, value in values.items() if value is not None]
        self.run(f"cat >{path}", stdin="\n".join(lines) + "\n")
        if values.get("DB_CONNECTION") == "pgsql":  # The light image has it off: its libraries slow each start of PHP.
            self.run("php -m | grep -q pdo_pgsql || { phpenmod pdo_pgsql; systemctl restart php-fpm; }")

    def allow_sudo(self, rules: str = "ALL") -> None:
        """Let deploy run these commands (in sudoers syntax) as anyone, with no password."""
        self.write("/etc/sudoers.d/deploy", f"deploy ALL=(ALL) NOPASSWD: {rules}\n", mode=0o440)

    def set_hostname(self, hostname: str) -> None:
        self.hostname = hostname
        self.run(f"hostname {hostname}; hostname >/etc/hostname; echo 127.0.0.1 localhost {hostname} >/etc/hosts")

    def use_apache(self) -> None:
        self.run("systemctl disable --now nginx; systemctl enable --now apache2")

    def use_document_root(self) -> None:
        """Have nginx hand PHP the unresolved path, so that OPcache holds on to the old release."""
        self.run("sed -i s/realpath_root/document_root/ /etc/nginx/sites-available/default; systemctl restart nginx")

    def fpm_user(self, user: str) -> None:
        """Run PHP-FPM as another user. No file's permissions change."""
        self.run(f"sed -Ei 's/^(user|group) = .*/\\1 = {user}/' /etc/php/*/fpm/pool.d/www.conf")
        self.run("systemctl restart php-fpm")

    def start_mariadb(self) -> dict[str, str]:
        """Start MariaDB and point this server's .env at it. Returns those settings, for other servers' `set_env`."""
        return self._start_database("mariadb", "mysql")

    def start_postgresql(self) -> dict[str, str]:
        """The same for PostgreSQL."""
        return self._start_database("postgresql", "pgsql")

    def _start_database(self, unit: str, driver: str) -> dict[str, str]:
        self.run(f"systemctl enable --now {unit}")
        settings = {"DB_CONNECTION": driver, "DB_HOST": self.address, "DB_DATABASE": "app", "DB_USERNAME": "app"}
        settings["DB_PASSWORD"] = "lab-database-password"
        self.set_env(**settings)
        return settings

    def start_redis_cluster(self) -> dict[str, str]:
        """Put three Redis Cluster nodes, on ports 7001 to 7003, in place of plain Redis. Returns the .env settings."""
        self._replace_redis(*[f"--cluster-enabled yes --cluster-announce-ip {self.address}"] * 3)
        self.run(f"""
            for n in 1 2 3; do
                redis-cli -p 700$n cluster addslotsrange $(((n - 1) * 16384 / 3)) $((n * 16384 / 3 - 1))
                redis-cli -p 700$n cluster set-config-epoch $n
                for ((m = 1; m < n; m++)); do redis-cli -p 700$n cluster meet {self.address} 700$m; done
            done
        """)
        states = "for n in 1 2 3; do redis-cli -p 700$n cluster info; done"
        wait_until(lambda: self.run(states).stdout.count("cluster_state:ok") == 3, what="the Redis Cluster to form")
        settings = {"REDIS_HOST": self.address, "REDIS_CLUSTER_PORTS": "7001,7002,7003", "REDIS_QUEUE": "{default}"}
        self.set_env(**settings)
        return settings

    def start_redis_sentinel(self) -> None:
        """Put a Sentinel, a master on port 7001 and its replica on 7002 in place of plain Redis. It takes Predis."""
        self.write("/run/sentinel.conf", f"sentinel monitor lab {self.address} 7001 1\n")
        self._replace_redis("--repl-diskless-sync-delay 0", f"--replicaof {self.address} 7001")
        wait_until(lambda: "state=online" in self.run("redis-cli -p 7001 info").stdout, what="the replica to join")
        self.run("systemd-run -q -u redis-sentinel redis-server /run/sentinel.conf --sentinel")
        wait_until(lambda: "master-link-status\nok" in self._sentinel("replicas"), what="Sentinel to see the replica")
        self.set_env(REDIS_SENTINEL="tcp://127.0.0.1:26379")

    def _replace_redis(self, *nodes: str) -> None:
        """Start a Redis with each of these options, from port 7001 on."""
        self.run("systemctl stop redis-server")
        for port, options in enumerate(nodes, 7001):
            unit = f"systemd-run -q -u redis-{port} -p Type=notify -p StateDirectory=redis-{port}"
            usual = f"--port {port} --dir /var/lib/redis-{port} --save '' --supervised systemd --protected-mode no"
            self.run(f"{unit} redis-server {usual} {options}")

    def fail_redis_over(self) -> None:
        """Have Sentinel promote the replica, and stop the old master."""
        wait_until(lambda: "OK" in self._sentinel("failover"), what="Sentinel to begin a failover")
        wait_until(lambda: "port\n7002" in self._sentinel("master"), what="the failover to end")
        self.run("systemctl stop redis-7001")

    def _sentinel(self, command: str) -> str:
        return self.run(f"redis-cli -p 26379 sentinel {command} lab", check=False).stdout

    def mount(self, path: str, kind: str, options: str = "", remount: bool = False) -> None:
        """By the system call, since not every image has mount(8)."""
        arguments = kind.encode(), path.encode(), kind.encode(), MS_REMOUNT * remount, options.encode()
        self.run("python3", stdin=f"import ctypes; exit(ctypes.CDLL(None).mount(*{arguments!r}))")

    def limit_disk(self, free_bytes: int | None = None, free_inodes: int | None = None) -> None:
        """Resize the in-memory filesystem of /var/www so that this much is left. No argument lifts the limits."""
        used = call("df", "--block-size=1", "--output=used,iused", self.container.www).split()[-2:]
        size = int(used[0]) + (2**33 if free_bytes is None else free_bytes)
        inodes = int(used[1]) + (2**21 if free_inodes is None else free_inodes)
        call("mount", "-o", f"remount,size={size},nr_inodes={inodes}", self.container.www)

    def cut_network(self, reset: bool = False) -> None:
        """Cut SSH, in silence or with a reset to both ends. HTTP and `run` still work."""
        if reset:
            self._in_network("nft", "-f", "-", stdin=_firewall("input", "tcp dport 22 reject with tcp reset"))
            self._in_network("ss", "--kill", "--tcp", "state", "established", "sport", "=", ":22")
        else:
            rules = _firewall("input", "tcp dport 22 drop") + _firewall("output", "tcp sport 22 drop")
            self._in_network("nft", "-f", "-", stdin=rules)

    def restore_network(self) -> None:
        self._in_network("nft", "flush", "ruleset")

    def _in_network(self, *argv: str, stdin: str = "") -> None:
        call("nsenter", f"--net=/run/netns/{self.container.name}", *argv, stdin=stdin)


def _firewall(hook: str, rule: str) -> str:
    return f"table ip lab {{\n chain {hook} {{\n type filter hook {hook} priority 0\n {rule}\n }}\n}}\n"
