"""A job of a class that only the new release has waits for that release's workers."""

import pytest

from lab import CURRENT, faults, wait_until
from lab.interruptions import HOLD_IN_HOOK, let_go, wait_until_held
from tests.server.databases import Database, deploy

# The second is of an old class, with a new one inside.
DISPATCH = """dispatch(new \\App\\Jobs\\Novel("%s-$n", 0, 'sleep'));
    dispatch((new \\App\\Jobs\\RecordedJob('first', 0, 'sleep'))
        ->chain([new \\App\\Jobs\\Novel("%s-chained-$n", 0, 'sleep')]));"""


def add_novel_job(project):
    project.write("app/Jobs/Novel.php", "<?php namespace App\\Jobs; class Novel extends RecordedJob {}")
    project.replace(faults.CONTROLLER, "return view(", f"$n = uniqid(); {DISPATCH % ('page', 'page')} return view(")
    project.migration("dispatch", f"foreach (range(1, 5) as $n) {{ {DISPATCH % ('migration', 'migration')} }}")


def novel_runs(*servers):
    return [run for server in servers for run in server.jobs() if run.id.startswith(("page", "migration")) and run.end]


@pytest.mark.parametrize(("queue", "first_release"), [("redis", "live"), ("database", "live"), ("redis", "by_hand")])
def test_old_workers_leave_new_jobs_and_go_on_with_the_others(request, server, project, queue, first_release):
    database = Database(server, "mariadb" if queue == "database" else "sqlite")
    if queue == "database":
        server.set_env(QUEUE_CONNECTION=queue)
        deploy(project)
    else:
        request.getfixturevalue(first_release)
    old = server.current()
    server.supervisor(count=1, command=f"/usr/bin/php {CURRENT}/artisan queue:work --sleep=1 --tries=1")
    server.wait_for_workers(1)
    add_novel_job(project)
    project.configure({"hooks": [{"before": "restart", "run": HOLD_IN_HOOK}]})
    client = project.start("deploy")
    wait_until_held(server)
    server.get("/")
    # It is behind all of them in the queue.
    ordinary = server.wait_for_job(server.dispatch())
    assert ordinary.release == old or first_release == "by_hand"
    let_go(server)
    client.wait().expect(0)
    wait_until(lambda: len(novel_runs(server)) >= 12, what="the new jobs")
    assert [run.release for run in novel_runs(server)] == [server.current()] * 12
    assert database("select count(*) from failed_jobs;") == ["0"]


def test_a_rolling_deploy_fails_none_on_the_hosts_that_wait(servers, project):
    web, worker = servers(2)
    database = Database(web, "mariadb")
    worker.set_env(**database.settings, REDIS_HOST=web.address)
    project.configure({"hosts": [{"ssh": "web1", "roles": ["web"]}, {"ssh": "web2", "roles": ["worker"]}]})
    deploy(project)
    old = worker.current()
    worker.systemd(count=1)
    worker.wait_for_workers(1)
    add_novel_job(project)
    faults.drop_column(project)
    project.configure(
        {"hooks": [{"before": "switch", "roles": ["worker"], "run": HOLD_IN_HOOK}], "migrate": {"grace": 0}}
    )
    client = project.start("deploy", "--batch", "1")
    wait_until_held(worker)
    assert web.get("/").release != old
    assert worker.wait_for_job(web.dispatch()).release == old
    assert database.has_column("legacy")
    let_go(worker)
    client.wait().expect(0)
    wait_until(lambda: len(novel_runs(worker)) >= 12, what="the new jobs")
    assert (database("select count(*) from failed_jobs;"), database.has_column("legacy")) == (["0"], False)

    # The host that is left out would still need it.
    project.configure({"hooks": None})
    database("create table spare (id int);")
    project.migration("drop_spare", "Schema::drop('spare');")
    assert "--only left out" in "".join(deploy(project, 0, "--only", "web1")["notes"])
    assert database("select count(*) from spare;") == ["0"]
