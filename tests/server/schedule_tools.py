"""For the tests of the scheduler: tasks that leave a trace, and a stand-in for the app's clock."""

import json

from lab import SITE

TRACE, SHIFT = f"{SITE}/shared/storage/trace", f"{SITE}/shared/storage/shift"
# The app's clock is ahead by the seconds in that file.
CLOCK = rf"""
if ($shift = (int) @file_get_contents('{SHIFT}')) {{
    \Illuminate\Support\Facades\Date::setTestNow(function () use ($shift) {{
        return new \Illuminate\Support\Carbon(gmdate('Y-m-d H:i:s.', time() + $shift).substr(microtime(), 2, 6), 'UTC');
    }});
}}
if (! function_exists('trace')) {{ function trace($what) {{
    $line = $what.' '.intdiv(now()->timestamp, 60).' '.\App\Support\Lab::release()."\n";
    file_put_contents('{TRACE}', $line, FILE_APPEND);
}} }}
"""
COMMANDS = r"""
Artisan::command('lab:trace {what}', fn ($what) => trace($what));
Artisan::command('lab:hold', function () {
    for (trace('began'); ! file_exists('/var/lib/lab/let-go');) usleep(50_000);
    trace('ended');
});
Artisan::command('lab:fail', fn () => file_exists('/var/lib/lab/let-go') ? 0 : 3);
"""


def schedule(project, tasks):
    """`tasks` is the body of the kernel's schedule()."""
    if "lab:trace" not in project.read("routes/console.php"):
        project.write("routes/console.php", project.read("routes/console.php") + CLOCK + COMMANDS)
    kernel = project.read("app/Console/Kernel.php").partition("}")[0] + "}"
    method = f"    protected function schedule($schedule) {{ {tasks} }}\n"
    project.write("app/Console/Kernel.php", f"{kernel}\n{method}}}\n")
    project.commit("Schedule tasks")


def traces(server, what):
    """The minute and the release of each."""
    lines = [line.split() for line in server.run(f"cat {TRACE}", check=False).stdout.splitlines()]
    return [(int(minute), release) for name, minute, release in lines if name == what]


def shift_clock(server, second):
    """So that it is now this second of a minute, for the PHP processes that start from here on."""
    server.run(f"echo $((120 + {second} - $(date +%s) % 60)) >{SHIFT}", user="deploy")


def backdate(server, runs=()):
    """As if the server had been set up an hour ago, and the scheduler had run so many seconds ago."""
    now = int(server.run("date +%s").stdout)
    record = {"version": 1, "runs": [[now - age, server.current()] for age in runs], "failures": []}
    path = f"{SITE}/shared/storage/framework/deployer-schedule.{server.hostname}.1000.json"
    server.write(path, json.dumps(record), owner="deploy")
    server.run(f"touch -d '1 hour ago' {SITE}/shared/.env {SITE}/current/bootstrap/cache/config.php /etc/cron.d/*")
