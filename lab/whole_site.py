"""Deploys and a rollback under traffic, on a site with Horizon, Octane, Reverb, the scheduler and a daemon.

Horizon and Octane are stand-ins unless LAB_APP has the real ones. Reverb always is.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from lab import Lab, Project, Server, Traffic, octane, wait_until
from lab.jobs import RECORDS

PORTS, HORIZON_WORKERS = (8001, 8002), 2
COMMANDS = r"""
Artisan::command('reverb:start', function () {
    for ($stamp = cache()->get('stand-in:reverb'); cache()->get('stand-in:reverb') == $stamp;) sleep(1);
});
Artisan::command('reverb:restart', function () { cache()->forever('stand-in:reverb', microtime()); });

Artisan::command('app:consume', function () {
    $goesOn = true;
    pcntl_async_signals(true);
    pcntl_signal(SIGTERM, function () use (&$goesOn) { $goesOn = false; });
    while ($goesOn) {
        Lab::record(['event' => 'taken']);
        for ($until = microtime(true) + 0.5; microtime(true) < $until;) usleep(50_000);
        Lab::record(['event' => 'consumed']);
    }
});

Artisan::command('app:report', function () {
    Lab::record(['event' => 'minute']);
    sleep(3);
    Lab::record(['event' => 'reported']);
});
"""
SCHEDULE = """    protected function schedule($schedule)
    {
        $schedule->command('app:report')->everyMinute();
    }

    protected function commands()"""


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev whole_site", description=__doc__)
    parser.add_argument("--deploys", type=int, default=10)
    parser.add_argument("--laravel", type=int, default=10)
    parser.add_argument("--manager", choices=["supervisor", "systemd"], default="supervisor")
    parser.add_argument("--scheduler", choices=["schedule:work", "timer", "cron"], default="schedule:work")
    parser.add_argument("--octane", choices=["reload", "in-turn"], default="reload")
    parser.add_argument("--light", action="store_true", help="use the light image")
    options = parser.parse_args(argv)
    with Lab(options.laravel, light=options.light) as lab, tempfile.TemporaryDirectory() as directory:
        server = lab.boot()
        project = Project(Path(directory), lab)
        _set_up(server, project, options)
        faults = _exercise(server, project, options)
    print("\n".join(faults) or "Nothing failed, and every process was on the right release after each run.")
    return int(bool(faults))


def _set_up(server: Server, project: Project, options: argparse.Namespace) -> None:
    """As the manual has it: `units` writes the files, and the account keeps only the sudoers lines from those."""
    project.write("routes/console.php", project.read("routes/console.php") + COMMANDS)
    project.replace("app/Console/Kernel.php", "    protected function commands()", SCHEDULE)
    project.use_horizon(maxProcesses=HORIZON_WORKERS)
    octane.install(project)
    daemons = [{"name": "reverb", "command": "reverb:start"}, {"name": "consume", "command": "app:consume"}]
    is_daemon = options.scheduler == "schedule:work"
    scheduler = "none" if is_daemon else options.scheduler
    project.configure({"units": {"manager": options.manager, "daemons": daemons, "scheduler": scheduler}})
    project.run("deploy").expect(0)
    if options.scheduler == "cron":
        server.run("systemctl start cron")
    server.allow_sudo()
    project.run("units", "--install").expect(0)
    server.run("rm /etc/sudoers.d/deploy")
    if is_daemon:
        command = f"/usr/bin/php {server.path}/current/artisan schedule:work"
        getattr(server, options.manager)("schedule", 1, command)
    octane.start(server, PORTS, reloads=options.octane == "reload")
    server.wait_for_workers(HORIZON_WORKERS)


def _exercise(server: Server, project: Project, options: argparse.Namespace) -> list[str]:
    faults = []
    releases = [server.current()]
    wait_until(lambda: not _untruths(server, options), what="every process to run")
    began = time.time()
    with Traffic(server, job_seconds=0.3) as traffic:
        for action in [*["deploy"] * options.deploys, "rollback", "restart"]:
            if action == "deploy":
                project.change()
            started, result = time.monotonic(), project.run(action, "--json")
            seconds, live = time.monotonic() - started, server.current()
            wrong = [f"exit {result.code}:\n{result.stderr}"] * bool(result.code) + _untruths(server, options)
            is_due = {"deploy": live not in releases, "rollback": [live] == releases[-2:-1]}
            wrong += [f"{live} is live"] * (not is_due.get(action, live == releases[-1]))
            releases.append(live)
            faults += [f"{action} to {live}: {each}" for each in wrong]
            print(f"{action:9}{live}  {seconds:5.1f} s  {'WRONG' if wrong else 'ok'}", flush=True)
    ended = time.time()
    faults += [f"{kind}: {', '.join(found[:5])} ({len(found)} in all)" for kind, found in traffic.problems.items()]

    minutes = range(int(began // 60) + 1, int(ended // 60) + 1)
    if not minutes:
        faults.append("No minute turned during the runs, so they show nothing of the scheduler. Raise --deploys.")
    time.sleep(max(0, minutes.stop * 60 - 60 + 15 - time.time()))  # The last minute's task gets its time.
    records = [json.loads(line) for line in server.read(RECORDS).split("\n")[:-1]]
    faults += _scheduler_faults(records, minutes) + _daemon_faults(records)
    print(f"{traffic.requests} requests, {len(traffic.dispatched)} jobs, {len(minutes)} scheduled minutes.")
    return faults


def _untruths(server: Server, options: argparse.Namespace) -> list[str]:
    """From /proc and from Octane's own answers, not from the report."""
    live = server.current()
    due = {"horizon": 1, "horizon:supervisor": 1, "horizon:work": HORIZON_WORKERS, "reverb:start": 1, "app:consume": 1}
    due["schedule:work"] = int(options.scheduler == "schedule:work")
    running = [process for process in server.processes() if process.command in due]
    counts = Counter(process.command for process in running)
    found = [f"{counts[name]} x {name} in place of {count}" for name, count in due.items() if counts[name] != count]
    found += [f"{each.command} runs {each.release}" for each in running if each.release != live]
    answers = {port: octane.releases(server, port) for port in PORTS}
    return found + [f"Octane on {port} answers from {seen}" for port, seen in answers.items() if seen != {live}]


def _scheduler_faults(records: list[dict[str, Any]], minutes: range) -> list[str]:
    faults = []
    for event, verb in (("minute", "began"), ("reported", "ended")):
        runs = Counter(int(record["at"] // 60) for record in records if record["event"] == event)
        faults += [f"The task of minute {each} {verb} {runs[each]} times" for each in minutes if runs[each] != 1]
    return faults


def _daemon_faults(records: list[dict[str, Any]]) -> list[str]:
    last = {record["pid"]: record["event"] for record in records if record["event"] in ("taken", "consumed")}
    return [f"app:consume (pid {pid}) was cut off" for pid, event in list(last.items())[:-1] if event == "taken"]
