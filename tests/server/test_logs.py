import signal

from lab import SITE, wait_until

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
