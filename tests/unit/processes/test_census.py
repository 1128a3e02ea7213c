"""The census of real processes on this machine. A shell that catches SIGCONT is the stand-in for a worker."""

import os
import subprocess

import pytest

from deployer.agent.processes import procfs
from deployer.agent.processes.census import Census
from deployer.agent.site.paths import Site


@pytest.mark.parametrize(("ending", "expected"), [(None, ["r1"]), ("zombie", []), ("reaped", [])])
def test_a_worker_that_ends_during_the_look_is_not_taken_for_an_unsupervised_one(
    ending, expected, tmp_path, monkeypatch
):
    (tmp_path / "releases/r1").mkdir(parents=True)
    (tmp_path / "releases/r1/artisan").write_text("trap : CONT; echo; read line")
    (tmp_path / "current").symlink_to("releases/r1")
    argv = ["php", f"{tmp_path}/current/artisan", "queue:work"]
    with subprocess.Popen(argv, executable="/bin/sh", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        census, table = Census(Site(str(tmp_path)), []), procfs.scan()
        monkeypatch.setattr(procfs, "scan", lambda: table)
        monkeypatch.setattr(census, "_managers", [])  # The test itself may run in some unit.
        monkeypatch.setattr(Site, "switched_at", lambda _: 0)
        if ending:
            worker.kill()
            os.waitid(os.P_PID, worker.pid, os.WEXITED | (os.WNOWAIT if ending == "zombie" else 0))
        assert [seen.release for seen in census.look().workers if seen.process.pid == worker.pid] == expected
