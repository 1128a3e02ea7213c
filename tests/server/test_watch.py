import re
import signal

import pytest

from lab import WORKER, wait_until
from tests.server.queue_tools import ODD, ODD_IN_PHP, add_jobs, assert_inert, php, redis, wait_for_failures


@pytest.fixture
def site(project, go_live):
    add_jobs(project)
    return go_live()


def samples_taken(site):
    """The sampler sends ZRANGE alone. A look at an empty queue sends two for each ZCOUNT."""
    calls = dict(re.findall(r"cmdstat_(\w+):calls=(\d+)", redis(site, "info commandstats")))
    return int(calls.get("zrange", 0)) - 2 * int(calls.get("zcount", 0))


def watch_through(site, project, code, done):
    """Watch from before the jobs are sent until they are done, and end it as a user does."""
    running = project.start("watch", "--json")
    running.wait_for("watching")
    wait_until(lambda: samples_taken(site) >= 5, what="the sampler")
    php(site, code)
    wait_until(done, 180)
    # The third look from now is asked for only after a whole one has been recorded.
    redis(site, "config resetstat")
    wait_until(lambda: re.search(r"cmdstat_scan:calls=([3-9]|\d\d+),", redis(site, "info commandstats")))
    running.signal(signal.SIGINT)
    return running.wait()


def mix(jobs, each):
    """In a shuffled order that is the same every time."""
    one_of_each = ", ".join("new App\\Jobs\\" + job for job in jobs)
    return f"""
        mt_srand(1);
        $jobs = array_merge(...array_fill(0, {each}, [{one_of_each}]));
        shuffle($jobs);
        Queue::bulk($jobs);
    """


def drained(site):
    return lambda: redis(site, "exists lab_database_queues:default lab_database_queues:default:reserved") == "0"


def test_one_leak_among_three_jobs_is_named(site, project):
    site.supervisor(count=2, command=f"{WORKER} --memory=512")
    site.wait_for_workers(2)
    result = watch_through(site, project, mix(["Leaky(0)", "Caching", "Spiky"], 150), drained(site)).expect(1)
    assert result.json["leaking_jobs"] == [r"App\Jobs\Leaky"]
    assert [finding["id"] for finding in result.json["findings"] if finding["severity"] != "info"] == ["memory-leak"]
    assert max(result.json["series"]["redis:default waiting"]) > 100
    assert "█" in result.stderr


def test_a_leaking_jobs_name_stays_text(site, project):
    site.supervisor(count=1, command=f"{WORKER} --memory=512")
    site.wait_for_workers(1)
    result = watch_through(site, project, mix([f"OddLeak({ODD_IN_PHP})", "Spiky"], 100), drained(site)).expect(1)
    assert result.json["leaking_jobs"] == [ODD]
    assert_inert(result.stderr)


def test_a_cache_that_levels_off_is_not_blamed(site, project):
    site.supervisor(count=1)
    site.wait_for_workers(1)
    result = watch_through(site, project, mix(["Caching", "Spiky"], 50), drained(site)).expect(0)
    assert result.json["leaking_jobs"] == []
    assert [(worker["verdict"], worker["grown"] > 15e6) for worker in result.json["workers"]] == [("levels off", True)]


def test_jobs_that_slow_as_the_worker_ages(site, project):
    site.supervisor(count=1)
    site.wait_for_workers(1)
    result = watch_through(site, project, mix(["Leaky(8000)"], 36), drained(site)).expect(1)
    assert result.json["slowing_jobs"] == [r"App\Jobs\Leaky"]
    assert "Jobs slow as the worker ages" in result.stderr


def test_thresholds_and_a_duration(site, project):
    site.supervisor(count=1, startsecs=0)
    site.wait_for_workers(1)
    assert project.run("watch", "--duration", "1", "--json").expect(0).json["seconds"] >= 1

    def crash_often():
        wait_for_failures(site, 3)
        for _ in range(5):
            site.run(f"kill -9 {site.wait_for_workers(1)[0].pid}")
        return site.wait_for_workers(1)

    result = watch_through(site, project, mix(["FailingJob('x')"], 3), crash_often).expect(1)
    assert (result.json["failures"], result.json["restarts"]) == (3, 5)
    assert {"failed-jobs", "restart-rate"} <= {finding["id"] for finding in result.json["findings"]}
