"""Time status and doctor on an empty queue, and with 1,000,000 queued and 100,000 failed jobs."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from lab.network import Lab
from lab.project import Project
from lab.proxy import DelayProxy
from lab.server import Server
from lab.system import LabError
from lab.workers import SITE, WORKER

STORES = ("redis", "redis-large", "redis-cluster", "sqlite", "mariadb", "postgresql", "postgresql-unvacuumed")
# In redis-large, so many of the first waiting jobs, and as many delayed ones, have this size.
LARGE_JOBS, LARGE_BYTES = 100, 1_000_000
CLUSTER_PORTS = (7001, 7002, 7003)
TASKS = ("status", "doctor")
MOST_SLOWER = 2
# Redis's own default for what counts as a slow command.
SLOW_MICROSECONDS = 10_000
COMMAND = f'O:8:"stdClass":1:{{s:4:"text";s:270:"{"x" * 270}";}}'
PAYLOAD = json.dumps(
    {"uuid": "0" * 36, "displayName": "Bulk", "timeout": None, "data": {"commandName": "Bulk", "command": COMMAND}},
    separators=(",", ":"),
)
CLIENTS = {
    "sqlite": f"sqlite3 -cmd '.timeout 60000' {SITE}/shared/database.sqlite",
    "mariadb": "mariadb app",
    "postgresql": "psql -v ON_ERROR_STOP=1 -U app app",
}
EXCEPTION = "RuntimeException: " + "x" * 2000


def fill(server: Server, store: str, queued: int, failed: int) -> None:
    """The jobs go to a queue that the workers do not read, so that they stay."""

    def numbers(count: int) -> str:
        if store == "mariadb":
            return f"(select seq as i from seq_1_to_{count}) n"
        return f"(with recursive n(i) as (select 1 union all select i + 1 from n where i < {count}) select i from n) m"

    database, queue = _database(store), "{bulk}" if store == "redis-cluster" else "bulk"
    payload = PAYLOAD.replace("\\", "\\\\") if store == "mariadb" else PAYLOAD
    query = f"""insert into failed_jobs (uuid, connection, queue, payload, exception)
        select i, '{_connection(store)}', '{queue}', '{payload}', '{EXCEPTION}' from {numbers(failed)};"""
    if _connection(store) == "redis":
        _fill_redis(server, store, f"lab_database_queues:{queue}", queued)
    else:
        query += f"""insert into jobs (queue, payload, attempts, available_at, created_at)
            select 'bulk', '{payload}', 0, {int(time.time())}, 0 from {numbers(queued)};"""
    if store == "postgresql":  # Its autovacuum would soon do this, in the middle of the timing.
        query += "vacuum analyze;"
    server.run(CLIENTS[database], stdin=query, timeout=1800)


def _fill_redis(server: Server, store: str, key: str, queued: int) -> None:
    def send(times: int, *words: str) -> None:
        command = f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
        write = f"import sys; one = sys.stdin.buffer.read(); [sys.stdout.buffer.write(one) for _ in range({times})]"
        server.run(f"python3 -c '{write}' | redis-cli -p {port} --pipe", stdin=command, timeout=1800)

    port = next(port for port in _ports(store) if "MOVED" not in server.run(f"redis-cli -p {port} llen {key}").stdout)
    large = min(LARGE_JOBS, queued) if store == "redis-large" else 0
    for number in range(large):
        payload = PAYLOAD.replace("x" * 270, f"{number:x>{LARGE_BYTES}}")
        send(1, "RPUSH", key, payload)
        send(1, "ZADD", f"{key}:delayed", str(time.time() + 86400), payload)
    send(queued - large, "RPUSH", key, PAYLOAD)


def _ports(store: str) -> tuple[int, ...]:
    return CLUSTER_PORTS if store == "redis-cluster" else (6379,)


def _connection(store: str) -> str:
    return "redis" if store.startswith("redis") else "database"


def _database(store: str) -> str:
    return "sqlite" if store.startswith("redis") else store.partition("-")[0]


def timed(project: Project, task: str, runs: int) -> float:
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        result = project.run(task, "--json")
        seconds.append(time.perf_counter() - started)
        if result.json.get("problems") or "store-unreadable" in result.stdout:
            raise LabError(f"The queue was not read: {result}")
    return median(seconds)


@contextmanager
def site(store: str, round_trip: float) -> Iterator[tuple[Server, Project]]:
    with Lab(in_memory=False) as lab, tempfile.TemporaryDirectory() as directory:
        server, project = lab.boot(), Project(Path(directory), lab)
        server.set_env(QUEUE_CONNECTION=_connection(store))
        # The lab shrinks the databases' memory to boot many servers. These are their own defaults.
        if store == "mariadb":
            server.run("echo innodb_buffer_pool_size=128M >>/etc/mysql/mariadb.conf.d/90-lab.cnf")
            server.start_mariadb()
        if store == "redis-cluster":
            server.start_redis_cluster()
        if store == "postgresql-unvacuumed":
            server.run("echo autovacuum=off >>~postgres/lab/postgresql.conf")
        if _database(store) == "postgresql":
            server.run("sed -Ei '/^(shared_buffers|fsync|jit|max_wal_size)=/d' ~postgres/lab/postgresql.conf")
            server.start_postgresql()
        project.run("deploy").expect(0)
        with DelayProxy(server.address, round_trip) as proxy:
            project.connect_through(server.name, proxy.address, proxy.port)
            server.supervisor(count=4, command=f"{WORKER} --sleep=3")
            server.wait_for_workers(4)
            yield server, project


def measure(store: str, options: argparse.Namespace) -> bool:
    with site(store, options.round_trip) as (server, project):
        empty = {task: timed(project, task, options.runs) for task in TASKS}
        server.run("supervisorctl stop all")
        fill(server, store, options.queued, options.failed)
        server.run("sync; supervisorctl start all")
        server.wait_for_workers(4)
        clients = [f"redis-cli -p {port} --json" for port in _ports(store)]
        for client in clients:
            server.run(f"{client} config set slowlog-log-slower-than 0 slowlog-max-len 100000; {client} slowlog reset")
        full = {task: timed(project, task, options.runs) for task in TASKS}
        seen = project.run("status", "--json").json
        if (sum(queue["waiting"] for queue in seen["queues"]), seen["failed"]) != (options.queued, options.failed):
            raise LabError(f"status miscounted: {seen}")
        logs = [json.loads(server.run(f"{client} slowlog get -1").stdout) for client in clients]
        slowest = max(entry[2] for log in logs for entry in log)
    for task in TASKS:
        print(f"{store:21} {task:7} {empty[task]:6.2f} s {full[task]:6.2f} s {full[task] / empty[task]:5.2f}x")
    print(f"{store:21} slowest Redis command: {slowest / 1000:.1f} ms", flush=True)
    return slowest < SLOW_MICROSECONDS and all(full[task] < MOST_SLOWER * empty[task] for task in TASKS)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev queue_bench", description=__doc__)
    parser.add_argument("--store", action="append", choices=STORES, help="where the queue is; default: each in turn")
    parser.add_argument("--queued", type=int, default=1_000_000)
    parser.add_argument("--failed", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=5, help="the median of so many")
    parser.add_argument("--round-trip", type=float, default=0, help="milliseconds added to the SSH connection")
    options = parser.parse_args(argv)
    print(f"{'store':21} {'task':7} {'empty':>8} {'full':>8}", flush=True)
    met = [measure(store, options) for store in options.store or STORES]
    print(
        "Met." if all(met) else f"Missed: over {MOST_SLOWER}x, or a Redis command over {SLOW_MICROSECONDS // 1000} ms."
    )
    return int(not all(met))
