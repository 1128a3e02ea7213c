"""Process managers whose settings are not where, or as plain as, Debian's."""

from lab import CURRENT, WORKER, faults
from tests.server.checks import assert_all_on, states

PROGRAM = f"""[supervisord]
logfile=/var/log/supervisor/own.log
[program:worker]
command={WORKER}
directory={CURRENT}
user=deploy
autorestart=true
process_name=%(program_name)s_%(process_num)d
numprocs=%(ENV_WORKERS)s
stopwaitsecs=%(ENV_WAIT)s
"""


def test_supervisor_with_variables_in_a_file_that_only_its_directory_names(live, project):
    live.write("/opt/supervisor/etc/supervisord.conf", PROGRAM)
    live.write("/opt/supervisor/closed.env", "WAIT=60\n", mode=0o600)
    settings = {"Environment": "WORKERS=2", "EnvironmentFile": "/opt/supervisor/closed.env"}
    live.systemd("supervisord", 1, "/usr/bin/supervisord -n", "/opt/supervisor", "root", "plain", **settings)
    live.wait_for_workers(2)
    report = project.run("deploy", "--json").expect(0).json
    assert [row["pool"] for row in report["hosts"][0]["workers"]] == ["worker:worker_0", "worker:worker_1"]
    assert_all_on(live, report["release"], 2)


def test_a_crash_is_explained_from_the_log_of_a_units_instance(live, project):
    log = "append:%L/%p-%i.log"
    live.systemd(count=1, command=f"/bin/sh -c 'echo said at the start; exec {WORKER}'", StandardOutput=log)
    live.wait_for_workers(1)
    assert "said at the start" in project.run("logs").expect(0).stdout
    live.allow_sudo()
    faults.workers_crash(project)
    result = project.run("deploy", "--json").expect(2)
    assert "said at the start" in result.stderr
    assert states(result) == ["ready"]
