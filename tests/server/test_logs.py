import signal

from lab import SITE, faults, wait_until

LOG = f"{SITE}/shared/storage/logs/laravel.log"


def test_files_and_the_journal_are_followed_through_a_rotation(live, project):
    live.supervisor("files", 1, f"/usr/bin/php {SITE}/current/artisan queue:work --sleep=1 --queue=other")
    live.systemd("journal", 1)
    live.write(LOG, "first\nsecond\nthird\nunfinished", owner="deploy")
    refused = project.run("logs", "--lines", "2", "--json").expect(1)
    assert [line["text"] for line in refused.json["lines"] if line["source"] == "laravel.log"] == ["second", "third"]
    assert "may not read the journal of journal@1.service" in refused.stderr

    live.allow_sudo("/usr/bin/journalctl")
    following = project.start("logs", "--follow")
    following.wait_for("web1 laravel.log | third")
    live.run(f"echo ' line' >>{LOG}")
    following.wait_for("| unfinished line")
    live.run(f"mv {LOG} {LOG}.1; echo rotated >{LOG}", user="deploy")
    following.wait_for("| rotated")
    wait_until(lambda: live.run("pgrep -x journalctl", check=False).stdout)
    for source, queue in (("files_00.log", "other"), ("journal@1.service", "default")):
        live.dispatch(queue=queue)
        wait_until(lambda: any(source in line and "RecordedJob" in line for line in following.output.splitlines()))  # noqa: B023
    following.signal(signal.SIGINT)
    assert following.wait().expect(0).stdout.count("| third") == 1
    wait_until(lambda: not live.run("pgrep -x journalctl", check=False).stdout, what="journalctl to end")


def test_whole_entries_are_merged_over_hosts_and_filtered(servers, project):
    first, second = servers(2)
    project.configure({"workers": {"mode": "none"}})
    zone = "date_default_timezone_set('Asia/Tokyo');"
    faults.on_boot(project, f"{zone} if (getenv('SAY')) report(new \\Exception(getenv('SAY')));")

    def fail(server, text):
        server.run(f"SAY={text} php {SITE}/current/artisan env", user="deploy")

    def found(*flags):
        entries = project.run("logs", "--json", *flags).expect(0).json["lines"]
        return [(entry["host"], entry["text"].split()[3]) for entry in entries]

    old = project.run("deploy", "--json").expect(0).json["release"]
    second.write(LOG, "[2020-01-01 09:00:00] production.INFO: Ancient\n", owner="deploy")
    first.write(LOG, "[2020-01-01 09:00:01] production.WARNING: Later\n", owner="deploy")
    fail(second, "Before")
    project.run("deploy").expect(0)
    fail(first, "After")

    assert found() == [("web2", "Ancient"), ("web1", "Later"), ("web2", "Before"), ("web1", "After")]
    assert found("--since", "1h") == [("web2", "Before"), ("web1", "After")]
    assert found("--level", "WARNING", "--until", "2020-01-01T00:00:05Z") == [("web1", "Later")]
    assert found("--release", old) == [("web2", "Before")]
    shown = project.run("logs", "--release", "current", "--grep", "after", "--lines", "1").expect(0).stdout
    written = first.read(LOG).splitlines()[1:]
    assert len(written) > 10 and shown.splitlines() == [
        f"web1 laravel.log | {written[0]}",
        *(f"    {line}" for line in written[1:-1]),
        f"    {written[-1].rstrip()}",
    ]
    assert "There is no release 1" in project.run("logs", "--release", "1").expect(1).stderr


def test_a_log_in_a_closed_directory_is_not_taken_for_an_empty_one(live, project):
    live.run("install -d -m 700 /var/log/closed")
    live.supervisor(count=1, stdout_logfile="/var/log/closed/worker.log")
    assert "Could not read /var/log/closed" in project.run("logs", "--source", "workers").expect(1).output
