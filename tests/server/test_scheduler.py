"""The scheduler: what `units` writes, what `status` and `doctor` see of it, and its restart."""

from lab import CURRENT, wait_until
from tests.server.queue_tools import complaints, doctor, php, redis, set_env
from tests.server.schedule_tools import backdate, schedule, shift_clock, traces

TICK = "$schedule->call(fn () => trace('tick'))->name('tick')->everyMinute();"
NO_WORKERS = {"workers": {"mode": "none"}}
LINE = f"* * * * * deploy cd {CURRENT} && php artisan schedule:run >/dev/null 2>&1\n"
OUR_LINE, OUR_TIMER = "/etc/cron.d/app-scheduler", "/etc/systemd/system/app-scheduler.timer"


def test_units_writes_one_scheduler_and_never_a_second(project, go_live):
    schedule(project, f"{TICK} $schedule->command('lab:hold')->runInBackground();")
    project.configure(NO_WORKERS)
    live = go_live()
    live.allow_sudo()
    assert "schedules tick, lab:hold, and nothing runs the scheduler" in doctor(project)["no-scheduler"]

    # Only root can read this one.
    theirs = f"* * * * * php {CURRENT}/artisan schedule:run\n"
    live.run("crontab -u www-data -", stdin=theirs)
    assert "left to the crontab of www-data on web1" in project.run("units", "--install").expect(0).stdout
    assert not live.exists(OUR_LINE) and not live.exists(OUR_TIMER)
    live.run("crontab -u www-data -r")
    live.write("/root/tick", f"#!/bin/sh\ncd {CURRENT}\nphp artisan schedule:run\n", mode=0o700)
    live.write("/etc/cron.d/theirs", "* * * * * root /root/tick\n", mode=0o600)
    live.run("chmod 700 /etc/cron.d")
    assert "left to /etc/cron.d/theirs on web1" in project.run("units", "--install").expect(0).stdout
    live.run("rm /etc/cron.d/theirs; chmod 755 /etc/cron.d")

    unit = f"[Service]\nType=oneshot\nUser=deploy\nWorkingDirectory={CURRENT}\nExecStart=php artisan schedule:run\n"
    live.write("/etc/systemd/system/theirs.service", unit)
    live.write("/etc/systemd/system/theirs.timer", "[Timer]\nOnCalendar=2099-01-01\n")
    assert "left to /etc/systemd/system/theirs.timer" in project.run("units").expect(0).stdout
    assert "the timer is inactive" in doctor(project)["scheduler-stopped"]
    live.run("systemctl start theirs.timer")
    assert "kills lab:hold in the background" in doctor(project)["task-failing"]
    live.run("systemctl stop theirs.timer; rm /etc/systemd/system/theirs.*")

    # Without cron, a timer. Its runs overlap, and their tasks outlive them.
    project.run("units", "--install").expect(0)
    assert live.infra.service("app-scheduler.timer").is_running and not live.exists(OUR_LINE)
    assert "*-*-* *:*:00" in live.run("systemctl show -p TimersCalendar app-scheduler.timer").stdout
    live.run("systemctl start app-scheduler; systemctl start app-scheduler")
    wait_until(lambda: len(traces(live, "began")) >= 2)
    wait_until(lambda: "schedule:run" not in [process.command for process in live.processes()])
    assert {process.user for process in live.processes() if process.command == "lab:hold"} == {"deploy"}
    first = live.current()
    project.run("deploy").expect(0)
    live.let_go()
    wait_until(lambda: len(traces(live, "ended")) >= 2)
    assert traces(live, "tick")[0][1] == first
    live.run("systemctl start app-scheduler")
    wait_until(lambda: traces(live, "tick")[-1][1] == live.current())
    assert project.run("status", "--json").expect(0).json["hosts"][0]["scheduler"]["release"] == live.current()

    live.run("systemctl start cron")
    assert project.run("units", "--install", "--json").expect(0).json["hosts"][0]["changed"] == []
    project.configure({"units": {"scheduler": "cron"}})
    project.run("units", "--install").expect(0)
    assert not live.exists(OUR_TIMER) and live.run("systemctl is-active app-scheduler.timer", check=False).returncode
    *times, user, command = live.read(OUR_LINE).splitlines()[1].split(maxsplit=6)
    before = len(traces(live, "tick"))
    live.run(command, user=user)
    assert times == ["*"] * 5 and len(traces(live, "tick")) > before

    project.configure({"units": {"scheduler": "none"}})
    project.run("units", "--install").expect(0)
    assert not live.exists(OUR_LINE)


def test_doctor_reads_a_tasks_lock_in_each_store(project, go_live):
    schedule(project, "$schedule->command('lab:hold')->withoutOverlapping();")
    project.configure(NO_WORKERS)
    live = go_live()
    task = r"$task = app(Illuminate\Console\Scheduling\Schedule::class)->events()[0];"
    for store in "file", "database", "redis":
        set_env(live, CACHE_STORE=store)
        assert "task-locked" not in doctor(project), store
        php(live, f"{task} $task->mutex->create($task);")
        assert "lab:hold is locked" in doctor(project)["task-locked"], store


def test_doctor_names_each_way_in_which_a_task_stops(project, go_live):
    tasks = f"""{TICK}
        $schedule->command('lab:fail');
        $schedule->command('lab:hold')->withoutOverlapping()->when(fn () => getenv('HOLD'));
        $schedule->command('lab:trace noon')->dailyAt('12:00')->timezone('Europe/Berlin');
    """
    schedule(project, tasks)
    project.configure(NO_WORKERS)
    live = go_live()
    assert "No run of the scheduler is on record" in project.run("status").expect(0).stdout

    # A stand-in for cron, so that no run comes between ours.
    live.write("/etc/cron.d/app", LINE)
    assert "cron is not running" in doctor(project)["scheduler-stopped"]
    live.run("systemd-run -q bash -c 'exec -a /usr/sbin/cron sleep 600'")
    live.spawn("env HOLD=1 php artisan schedule:run")
    wait_until(lambda: traces(live, "began"))
    found = doctor(project)
    assert complaints(found) == {"task-failing"}
    assert "lab:fail failed on its last run" in found["task-failing"] and "exit code 3" in found["task-failing"]
    assert "The scheduler last ran" in project.run("status").expect(0).stdout

    live.run("kill -9 " + " ".join(str(process.pid) for process in live.processes()))
    live.write("/etc/cron.d/again", LINE.replace(CURRENT, f"{live.path}/releases/{live.current()}"))
    live.write("/etc/cron.d/app.bak", LINE)
    live.let_go()
    live.artisan("schedule:run")
    locks = redis(live, "keys *schedule*") + redis(live, "select 1\nkeys *schedule*")
    found = doctor(project)
    assert complaints(found) == {"task-locked", "scheduler-twice", "scheduler-pinned"}
    assert "lab:hold is locked" in found["task-locked"]
    assert "/etc/cron.d/again and /etc/cron.d/app each" in found["scheduler-twice"]
    assert redis(live, "keys *schedule*") + redis(live, "select 1\nkeys *schedule*") == locks

    live.run("rm /etc/cron.d/again; redis-cli flushall")
    more = "$schedule->command('lab:gone'); $schedule->command('lab:trace never')->cron('61 * * * *');"
    more += "$schedule->command('lab:trace night')->dailyAt('2:30')->timezone('Europe/Berlin');"
    schedule(project, f"{tasks} {more} $schedule->command('lab:trace dev')->environments('local');")
    project.run("deploy", "--skip-rehearsal").expect(0)
    found = doctor(project)
    assert complaints(found) == {"task-failing", "schedule-broken", "task-clock-change"}
    assert "lab:gone" in found["task-failing"] and "lab:trace never" in found["schedule-broken"]
    assert "lab:trace night" in found["task-clock-change"] and "noon" not in found["task-clock-change"]
    assert "lab:trace dev" in found["task-excluded"]

    can_pause = live.run(f"php {CURRENT}/artisan schedule:pause", user="deploy", check=False).returncode == 0
    backdate(live, runs=[3000])
    found = doctor(project)
    assert "every minute, and does not. It last ran 50 min ago" in found["scheduler-stopped"]
    assert ("scheduler-paused" in found) == can_pause == (project.laravel >= 13)
    live.run("rm /etc/cron.d/app*")
    assert doctor(project)["no-scheduler"].startswith("error")
    backdate(live, runs=[61, 1])
    assert "no-scheduler" not in doctor(project)


def test_schedule_work_moves_while_a_task_repeats_within_the_minute(project, go_live):
    often = "$schedule->call(fn () => trace('often'))->everySecond();" if project.laravel >= 10 else ""
    schedule(project, f"{TICK} $schedule->command('lab:hold')->runInBackground(); {often}")
    project.configure({"workers": {"mode": "none", "drain_timeout": 40}})
    live = go_live()
    old = live.current()
    shift_clock(live, 57)
    live.systemd(count=1, command=f"/usr/bin/php {CURRENT}/artisan schedule:work")
    wait_until(lambda: traces(live, "began"), 90)
    (scheduler,) = [process.pid for process in live.processes() if process.command == "schedule:work"]

    deploy = project.start("deploy")
    deploy.wait_for("waiting for a scheduled task to finish")
    wait_until(lambda: "schedule:run" not in [process.command for process in live.processes()], 30)
    assert live.exists(f"/proc/{scheduler}")  # systemd would kill the task in the background.
    live.let_go()
    deploy.wait().expect(0)
    assert [one.release for one in live.processes() if one.command == "schedule:work"] == [live.current()]
    assert [release for _, release in traces(live, "ended")][:1] == [old]
    minutes = [minute for minute, _ in traces(live, "tick")]
    assert minutes == list(range(minutes[0], minutes[-1] + 1))
