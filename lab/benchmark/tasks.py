"""Every task, on a small site and a large one: from the command line, the Python API and the Action."""

import json
import random
import resource
import shlex
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from deployer import tasks
from lab import SITE, Lab, LabError, Project, Server, queue_bench
from lab.action import Runner
from lab.benchmark import races
from lab.benchmark.stopwatch import spread
from lab.benchmark.tools import Tool
from lab.client import Running
from lab.container import cgroups
from lab.project import FIRST_COMMIT_AT, MIGRATION
from lab.system import call

LARAVEL = 13  # Older ones cannot pause a queue.
ROUND_TRIP_MS = 50
LOCK = "laravel_unique_job:Bench"
# In an order in which each has something to do. `deploy` gets a one-file change, and `rollback` undoes it.
COMMAND_LINE = f"""
    --list
    config
    deploy
    verify
    status
    doctor
    rollback
    rehearse
    plan
    releases
    units
    init --config new.toml --host web1 --path {SITE} --ssh-config ssh_config
    assets --vite-env
    assets --config assets.toml --to ../assets
    logs
    logs --grep nowhere
    watch --duration 1
    ping
    failed
    failed --show 1
    failed --group
    failed --error nowhere
    retry --ids 1
    forget 2
    prune-failed --hours 48 --yes
    retry --all
    flush-failed --yes
    release-lock {LOCK}
    pause
    resume
    restart
    env-pull --file ../env --force
    env-diff --file ../env
    env-push --file ../env
    env-set BENCH=1
    env-unset BENCH
    artisan env
    run true
    shell
    db-dump --file ../dump.gz --force
    lock why
    unlock
    down
    up
"""
API = {
    "deploy": "assert deployer.deploy().ok",
    "verify": "assert deployer.verify().ok",
    "status": "assert not deployer.status().problems",
    "rollback": "assert deployer.rollback().ok",
    "rehearse": "assert deployer.rehearse().ok",
    "connections": "deployer.connections()[0].run('true', in_stream=False)",
}
ACTION = {
    **{command: {} for command in ("deploy", "verify", "rollback", "rehearse", "plan", "vite-env")},
    "assets": {"config": "assets.toml", "assets": "../assets"},
}
OVER_A_MASTER, RUNS_OVER_A_MASTER = ("verify", "status", "doctor", "plan"), 5
ASSETS = '[build]\nlocal = ["mkdir -p public/build; echo {} >public/build/manifest.json"]\ninclude = ["public/build"]\n'


class Size(NamedTuple):
    files: int  # Committed, besides the app's own. A fifth are classes.
    commits: int
    migrations: int
    releases: int  # In the history. A tenth are still on the disk.
    settings: int
    uploads: int
    log_megabytes: int
    database_megabytes: int
    queued_jobs: int
    failed_jobs: int
    workers: int


SIZES = {
    "Small": Size(0, 0, 0, 0, 0, 0, 1, 0, 100, 100, 4),
    "Large": Size(20_000, 10_000, 300, 200, 1_000, 20_000, 300, 100, 200_000, 20_000, 16),
}


class Sample(NamedTuple):
    seconds: float
    client_cpu: float
    server_cpu: float
    round_trips: int


class Site:
    def __init__(self, lab: Lab, directory: Path, size: Size) -> None:
        self.size, self.tool = size, Tool(lab, directory, ROUND_TRIP_MS)
        self.server, self.project = self.tool.server, self.tool.project
        self.samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        _grow_project(self.project, size)
        names = (f"SETTING_{n}_{('NAME', 'KEY')[n % 2]}" for n in range(size.settings))
        self.server.set_env(**{name: random.Random(name).randbytes(20).hex() for name in names})
        self.project.run("deploy").expect(0)
        _grow_server(self.server, size)
        self.server.supervisor(count=size.workers, command=races.COMMAND)
        self.server.wait_for_workers(size.workers)

    def time(self, way: str, task: str, start: Callable[[], Running]) -> None:
        self.tool.proxy.reset()
        before, command = self._clocks(), start()
        command.process.wait()  # With a timeout it would poll, up to 50 ms apart.
        seconds, client, server = (now - then for now, then in zip(self._clocks(), before, strict=True))
        result = command.wait()
        result.expect(
            result.code if task.startswith(("doctor", "watch")) and "bulk" in result.stdout else 0
        )  # Backlog.
        self.samples[way, task].append(Sample(seconds, client, server, self.tool.proxy.round_trips))
        print(f"{way}, {task}: {seconds:.2f} s, CPU {client:.2f} + {server:.2f}", file=sys.stderr, flush=True)

    def _clocks(self) -> tuple[float, float, float]:
        client = resource.getrusage(resource.RUSAGE_CHILDREN)
        microseconds = (cgroups() / self.server.container.name / "cpu.stat").read_text().split()[1]
        return time.monotonic(), client.ru_utime + client.ru_stime, int(microseconds) / 1e6

    def prepare(self, task: str) -> None:
        """Give the task something to do, on a server that has ended the work of the one before."""
        self.server.wait_until_quiet()
        if task in ("deploy", "rehearse"):
            self.project.change()
        elif task in ("init", "assets"):
            call("rm", "-rf", "new.toml", "../assets", cwd=self.project.path)
        elif task == "env-push":
            self.project.write("../env", f"{self.project.read('../env')}PUSHED_{self.project.version}=1\n")
        elif task == "release-lock":
            self.server.run(f"redis-cli set lab_database_lab_cache_{LOCK} owner")
        elif task == "flush-failed":
            queue_bench.fill(self.server, "redis", 0, self.size.failed_jobs)

    def from_the_command_line(self) -> None:
        for line in map(str.strip, COMMAND_LINE.strip().splitlines()):
            self.prepare(line.split()[0])
            argv = ["invoke", *shlex.split(line)]
            if line == "shell":  # It needs a terminal.
                argv = ["bash", "-c", "script -qec 'invoke shell' /dev/null <<<exit"]
            self.time("Command line", line, partial(self.project.start, *argv[1:], program=argv[0]))

    def from_the_api(self) -> None:
        for task, code in API.items():
            self.prepare(task)
            self.time(
                "Python API", task, partial(self.project.start, "-c", f"import deployer; {code}", program="python")
            )

    def from_the_action(self, directory: Path) -> None:
        """Each command is the first of its job, so it finds only what the install left."""
        runner, installed = Runner(self.project, directory / "runner"), directory / "installed"
        install, run = runner.steps
        for cache in ("nothing cached", "pip's cache"):
            call("rm", "-rf", runner.directory)
            runner = Runner(self.project, runner.directory)
            runner.env["PIP_CACHE_DIR"] = str(directory / "pip")
            self.time("Action", f"install, with {cache}", partial(runner.start, install))
        runner.directory.rename(installed)
        for command, inputs in ACTION.items():
            call("rm", "-rf", runner.directory)
            call("cp", "-al", installed, runner.directory)
            self.prepare(command)
            self.time("Action", command, partial(runner.start, run, command=command, **inputs))
        call("rm", "-rf", directory)

    def over_a_master(self) -> None:
        plain = self.project.read("ssh_config")
        self.project.write("ssh_config", f"ControlMaster auto\nControlPath ../master\nControlPersist 10\n{plain}")
        self.project.run("releases").expect(0)
        for task in OVER_A_MASTER * RUNS_OVER_A_MASTER:
            self.time("ControlMaster", task, partial(self.project.start, task))
        self.project.run("-F", "ssh_config", "-O", "exit", self.server.name, program="ssh").expect(0)
        self.project.write("ssh_config", plain)

    def refill_queues(self) -> None:
        self.server.run("redis-cli unlink lab_database_queues:bulk lab_database_queues:bulk:notify")
        self.server.run(queue_bench.CLIENTS["sqlite"], stdin="delete from failed_jobs;")
        queue_bench.fill(self.server, "redis", self.size.queued_jobs, self.size.failed_jobs)


def _grow_project(project: Project, size: Size) -> None:
    """By git fast-import, which writes one pack where `git add` would write each object."""
    dice, files = random.Random(1), {}
    for n in range(size.files):
        if n % 5:
            files[f"public/media/{n % 400}/{n}.svg"] = f"<svg>{dice.randbytes(dice.randrange(50, 2000)).hex()}</svg>\n"
        else:
            files[f"app/Area{n % 60}/Part{n}.php"] = f"<?php\n\nnamespace App\\Area{n % 60};\n\nclass Part{n} {{}}\n"
    for n in range(size.migrations):
        up = f"Schema::create('table_{n}', fn (Blueprint $table) => $table->id());"
        files[f"database/migrations/2024_06_01_{n:06d}_create_table_{n}.php"] = MIGRATION % up
    commits = [*({"CHANGES": f"{n}\n"} for n in range(size.commits)), files]
    stream = [f"reset refs/heads/main\nfrom {project.git('rev-parse', 'HEAD')}\n"]
    for changes in commits:
        stream.append(f"commit refs/heads/main\ncommitter Lab <lab@example.com> {FIRST_COMMIT_AT + 60} +0000\n")
        stream.append("data 5\nGrow\n")
        stream += [f"M 644 inline {path}\ndata {len(text)}\n{text}" for path, text in changes.items()]
    call("git", "fast-import", "--quiet", stdin="".join(stream), cwd=project.path, env=project.env)
    project.git("reset", "--quiet", "--hard")
    project.configure({"keep": 5 + size.releases // 10})
    project.write(".git/info/exclude", f"{project.read('.git/info/exclude')}*.toml\n/public/build\n")
    project.write("assets.toml", project.read("deploy.toml") + ASSETS)


def _grow_server(server: Server, size: Size) -> None:
    server.wait_until_quiet()
    site = server.container.www / "app"
    history = json.loads((site / ".deployer/history.json").read_text())
    names = [f"{20240101000000 + n}" for n in range(size.releases)]
    history["releases"][:0] = [history["releases"][0] | {"id": name, "migrations": {}} for name in names]
    (site / ".deployer/history.json").write_text(json.dumps(history))
    source = site / "current"
    for name in names[-(size.releases // 10) :]:  # Only the first is copied: the live files get no further links.
        call("cp", "-a" if source.is_symlink() else "-al", f"{source}/.", site / "releases" / name)
        source = site / "releases" / name
    for n in range(size.uploads):
        upload = site / f"shared/storage/app/public/{n % 100}/{n}.jpg"
        upload.parent.mkdir(exist_ok=True)
        upload.write_text(upload.name)
    trace = "".join(f"#{n} {SITE}/current/vendor/Package/Class{n}.php({n}): handle()\n" for n in range(30))
    with (site / "shared/storage/logs/laravel.log").open("a") as log:
        for n in range(size.log_megabytes * 10**6 // len(trace)):
            moment = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(FIRST_COMMIT_AT + n))
            log.write(f"[{moment}] production.ERROR: Order {n} was not found\n[stacktrace]\n{trace}")
    server.run(f"chown -R deploy: {SITE}/shared/storage")
    rows = f"select hex(randomblob(100)) from generate_series(1, {size.database_megabytes * 5000})"
    server.run(queue_bench.CLIENTS["sqlite"], stdin=f"insert into notes (body) {rows};")


def run(runs: int, directory: Path) -> None:
    timed = {line.split()[0].replace("-", "_") for line in COMMAND_LINE.strip().splitlines()}
    if untimed := set(tasks.__all__) - timed:
        raise LabError(f"Add to COMMAND_LINE in {__file__}: {', '.join(sorted(untimed))}")
    results = []
    for name, size in SIZES.items():
        with Lab(LARAVEL) as lab:
            site = Site(lab, directory / name, size)
            with site.tool.proxy:
                for _ in range(runs):
                    site.refill_queues()
                    site.from_the_command_line()
                    site.refill_queues()
                    site.from_the_api()
                    site.from_the_action(directory / "action")
                site.over_a_master()
            results.append(site.samples)
    _print_table(
        ["Site", *(field.replace("_", " ").capitalize() for field in Size._fields)],
        [[name, *(f"{count:,}" for count in size)] for name, size in SIZES.items()],
    )
    titles = [*SIZES, *(f"CPU, {name.lower()}: client + server" for name in SIZES), "Round trips"]
    for way in dict.fromkeys(way for way, _ in results[0]):
        rows = [[f"`{task}`", *_cells([own[way, task] for own in results])] for its, task in results[0] if its == way]
        _print_table([way, *titles], rows)


def _cells(sizes: list[list[Sample]]) -> list[str]:
    medians = [Sample._make(map(statistics.median, zip(*samples, strict=True))) for samples in sizes]
    return [
        *(spread([sample.seconds for sample in samples]) for samples in sizes),
        *(f"{median.client_cpu:.2f} + {median.server_cpu:.2f}" for median in medians),
        ", ".join(f"{median.round_trips:.0f}" for median in medians),
    ]


def _print_table(titles: list[str], rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |" for cells in (titles, *rows)]
    print(lines[0], "|---" * len(titles) + "|", *lines[1:], "", sep="\n", flush=True)
