"""For the tests of the queue tasks: jobs that misbehave, and PHP run in the app without the product."""

import re
import shlex

from lab import CURRENT, wait_until

# Markup, a terminal escape, a CI command, quotes and a second line.
ODD = '[bold red]x[/] \x1b]0;title\x07 "é" \\ {a}\n::error::boom'
ODD_IN_PHP = f"hex2bin('{ODD.encode().hex()}')"
JOB = r"""<?php

namespace App\Jobs;

use Illuminate\Contracts\Queue\{ShouldBeUnique, ShouldQueue};

class %s implements ShouldQueue%s
{
    use \Illuminate\Queue\InteractsWithQueue, \Illuminate\Bus\Queueable;

    public static $kept = [];

    public function __construct(public $text = '') {}

    %s
}
"""
HOLD = "while (! file_exists('/var/lib/lab/let-go')) usleep(50_000);"
JOBS = {
    "Unique": "public function uniqueId() { return $this->text; } public function handle() {}",
    "Overlapping": "public function middleware()"
    r" { return [new \Illuminate\Queue\Middleware\WithoutOverlapping('7')]; }"
    f" public function handle() {{ {HOLD} }}",
    "Lengthy": "public $timeout = 4000; public function handle() {}",
    "Odd": "public $tries = 2; public $backoff = 0; public function displayName() { return $this->text; }"
    r" public function handle() { throw new \LogicException($this->text.' '.config('app.key')); }",
    # Redis shuffles a payload's fields, and these tags and this text keep its name far from both ends.
    "Large": "public $tries = 2; public $timeout = 41; public function tags() { return range(1000, 1300); }"
    rf" public function handle() {{ {HOLD} throw new \LogicException('large'); }}",
    "Released": "public function handle() { $this->release(); }",
    "OddLeak": "public function displayName() { return $this->text; }"
    " public function handle() { usleep(10_000); self::$kept[] = str_repeat('x', 600_000); usleep(10_000); }",
    "OddHold": f"public function displayName() {{ return $this->text; }} public function handle() {{ {HOLD} }}",
    "Leaky": "public function handle() { usleep(10_000); self::$kept[] = str_repeat('x', 300_000);"
    " usleep(10_000 + $this->text * count(self::$kept)); }",
    "Caching": "public function handle() { usleep(10_000);"
    " if (count(self::$kept) < 4) self::$kept[] = str_repeat('x', 5_000_000); usleep(10_000); }",
    "Spiky": "public function handle() { $peak = str_repeat('x', 8_000_000); usleep(20_000); }",
}


def add_jobs(project):
    for name, body in JOBS.items():
        project.write(f"app/Jobs/{name}.php", JOB % (name, ", ShouldBeUnique" if name == "Unique" else "", body))
    project.commit("Add jobs that misbehave")


def php(server, code):
    boot = "require 'vendor/autoload.php'; $app = require 'bootstrap/app.php';"
    boot += r"$app->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();"
    facades = r"use Illuminate\Support\Facades\{Cache, DB, Queue, Schema};"
    return server.run(f"cd {CURRENT}; php", user="deploy", stdin=f"<?php {facades} {boot} {code}").stdout


def dispatch_odd(server, job="Odd", connection=""):
    php(server, rf"dispatch(new App\Jobs\{job}({ODD_IN_PHP}))->onConnection('{connection}' ?: null);")


def set_env(server, **values):
    """Change .env and the cached config, with no deploy."""
    server.set_env(**values)
    server.artisan("config:cache")


def sql(server, query):
    return server.run(
        f"sqlite3 -cmd '.timeout 20000' {server.path}/shared/database.sqlite", "deploy", stdin=query
    ).stdout.split()


def psql(server, query):
    return server.run("psql -qAt -v ON_ERROR_STOP=1 -U app app", stdin=query).stdout.splitlines()


def counts(result):
    """Each queue's workers, and its waiting, delayed, overdue, reserved and failed jobs, from `status --json`."""
    names = ("workers", "waiting", "delayed", "overdue", "reserved", "failed")
    return {(queue["connection"], queue["name"]): [queue[name] for name in names] for queue in result.json["queues"]}


def redis(server, command):
    return server.run("redis-cli", stdin=command).stdout.strip()


def wait_for_failures(server, count):
    wait_until(lambda: sql(server, "select count(*) from failed_jobs") == [str(count)], what=f"{count} failed jobs")


def by_id(findings):
    """Each id's findings as one text, with their severity and fix."""
    found = {}
    for finding in findings:
        assert list(finding) == ["id", "severity", "host", "message", "fix"]
        assert finding["message"] and finding["fix"] and finding["host"]
        text = "{severity} on {host}: {message} {fix}\n".format(**finding)
        found[finding["id"]] = found.get(finding["id"], "") + text
    return found


def doctor(project, *flags):
    """The exit code must follow the errors."""
    result = project.run("doctor", "--json", *flags)
    result.expect(int(any(finding["severity"] == "error" for finding in result.json["findings"])))
    return by_id(result.json["findings"])


def complaints(found):
    return {id for id, text in found.items() if "error on " in text or "warning on " in text}


def assert_inert(output):
    assert "\x1b" not in output and "\x07" not in output
    assert not any(line.lstrip().startswith("::") for line in output.splitlines())
    assert "[bold red]x[/]" in output
    assert "bGFiLWtleS" not in output


def start_with_a_failed_job(server, project):
    project.run("deploy").expect(0)
    server.supervisor(count=1)
    server.dispatch(mode="fail")
    wait_for_failures(server, 1)
    project.configure({"workers": {"ping": True}})
    project.change()


def release_the_stuck_lock(project):
    found = doctor(project)
    assert complaints(found) == {"queue-unserved", "failed-jobs", "stuck-lock"}
    (fix,) = re.findall(r"invoke (release-lock .*)", found["stuck-lock"])
    project.run(*shlex.split(fix)).expect(0)
