"""A reading that failed is never taken for an answer. The app, its context and sudo are stand-ins."""

import os
import signal
from types import SimpleNamespace

import pytest

from deployer.agent.php.app import Facts
from deployer.agent.processes import horizon, kinds, privileges, procfs, restart, supervisor, systemd
from deployer.agent.processes.census import Census, Observation, Worker
from deployer.agent.processes.judge import DOUBT, PASS
from deployer.agent.processes.procfs import Process
from deployer.agent.processes.proof import Watch
from deployer.agent.site.paths import Site
from deployer.agent.watch.watcher import Watcher
from deployer.protocol.failure import Failure

REFUSED = Failure("The app threw an exception.", "", "RedisException: Connection refused\nat Connector.php:1")


class StandInApp:
    boots = True

    def __init__(self, **answers):
        self.facts = Facts("10", True, "", "sqlite", {}, "redis", "redis", {}, False)
        self._answers = answers

    def exchange(self, script, closure, *_):
        answer = self._answers[closure]
        if isinstance(answer, Failure):
            raise answer
        return answer


def context_of(app, *workers):
    notes = []
    return SimpleNamespace(
        app=lambda _: app,
        site=SimpleNamespace(current=lambda: "new", switched_at=lambda: 200, state="/nowhere"),
        census=SimpleNamespace(look=lambda: Observation(300, list(workers), [], {})),
        config=SimpleNamespace(workers=SimpleNamespace(expect=None, start_timeout=30, mode="auto")),
        note=notes.append,
        notes=notes,
    )


def running(command, release="old"):
    argv = ("php", "artisan", command)
    return Worker(Process(5, 1, argv, started=100), kinds.parse(argv), release)


@pytest.mark.parametrize(("answer", "stamp"), [(250, 250), (None, 0), (REFUSED, None)])
def test_an_unreadable_stamp_is_not_a_missing_one(answer, stamp):
    assert restart.read_stamp(StandInApp(stamp=answer)) == stamp


@pytest.mark.parametrize(
    ("reserved", "stamp", "excuse"),
    [
        ({"1": "Import"}, 250, "finishing Import"),
        ({"1": "Import"}, 150, None),
        ({}, 250, None),
        ({}, REFUSED, None),
        (REFUSED, None, None),
        ({"1": "Import"}, REFUSED, "finishing Import, and the restart stamp cannot be read"),
        (REFUSED, 250, "may be finishing a job"),
        (None, 250, "may be finishing a job"),
    ],
)
def test_verify_calls_a_worker_stale_only_on_what_it_could_read(reserved, stamp, excuse):
    watch = Watch(context_of(StandInApp(reserved=reserved, stamp=stamp), running("queue:work")), "new")
    assert watch.busy(watch.first).get(5) == excuse


def test_horizons_unreadable_records_are_a_doubt_and_no_reason_to_roll_back():
    app = StandInApp(masters=REFUSED)
    expected, unready = horizon.Horizon(context_of(app)).watch([running("horizon", "new")], app)
    assert (expected, unready) == (
        {},
        {5: (DOUBT, "Horizon's records cannot be read: RedisException: Connection refused")},
    )


def test_a_deploy_says_when_it_cannot_tell_whether_horizon_was_paused():
    context = context_of(StandInApp(masters=REFUSED))
    horizon.Horizon(context).hold([running("horizon")])
    assert ["invoke pause" in note for note in context.notes] == [True]


@pytest.mark.parametrize(
    ("sudo", "is_gone", "sent"), [("true", False, True), ("false", False, False), ("false", True, True)]
)
def test_a_signal_that_sudo_refuses_was_not_sent(monkeypatch, sudo, is_gone, sent):
    monkeypatch.setattr(privileges, "kill_prefix", lambda _: (sudo,))
    me = procfs.scan()[os.getpid()]
    assert privileges.send(me._replace(ticks=me.ticks - is_gone), signal.SIGCONT) == sent


def test_a_supervisor_file_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "main.conf").write_text("[include]\nfiles = *.ini\n")
    (tmp_path / "empty.ini").touch()
    (tmp_path / "broken.ini").write_text("command=php artisan queue:work\n")
    (tmp_path / "closed.ini").symlink_to("nowhere")  # Root, who runs the tests, may read any file.
    manager = supervisor.Supervisor(Site(str(tmp_path)), str(tmp_path / "main.conf"))
    assert manager.unread_files == [str(tmp_path / "broken.ini"), str(tmp_path / "closed.ini")]


@pytest.fixture
def user_units(tmp_path, monkeypatch):
    """A directory of user units, and a stand-in for systemctl that logs its words and fails once `broken` exists."""
    units = tmp_path / ".config/systemd/user"
    units.mkdir(parents=True)
    script = f'echo "$@" >{tmp_path}/asked; [ ! -e {tmp_path}/broken ] || {{ echo Connection timed out; exit 1; }}'
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(supervisor, "find", lambda *_: [])
    monkeypatch.setattr(systemd, "find", lambda site: [systemd.Systemd(site, user=True)])
    return units


@pytest.mark.parametrize(
    ("is_broken", "is_running", "verdict"), [(True, True, DOUBT), (False, True, PASS), (True, False, PASS)]
)
def test_units_that_systemd_will_not_show_are_a_doubt(
    user_units, tmp_path, monkeypatch, is_broken, is_running, verdict
):
    (user_units / "queue.service").write_text("ExecStart=php artisan queue:work")
    (tmp_path / ("broken" if is_broken else "well")).touch()
    monkeypatch.setattr(systemd, "_RUNTIME", str(tmp_path))
    (tmp_path / f"{os.geteuid()}/{'systemd' if is_running else 'other'}").mkdir(parents=True)
    monkeypatch.setattr(procfs, "scan", dict)
    context = context_of(StandInApp())
    context.census, context.host = Census(Site(str(tmp_path)), []), SimpleNamespace(roles=["web"])
    watch = Watch(context, "new")
    assert watch.until_settled() == verdict
    assert ["Connection timed out" in row.evidence for row in watch.rows] == [True] * (verdict == DOUBT)


def test_systemd_is_asked_about_a_unit_whose_file_cannot_be_read(user_units, tmp_path):
    (user_units / "closed.service").symlink_to("nowhere")
    (user_units / "other.service").write_text("ExecStart=sleep 1")
    systemd.Systemd(Site(str(tmp_path)), user=True).refresh()
    assert (tmp_path / "asked").read_text().endswith(" -- closed.service\n")


FAILED = [{"id": "7", "name": "Import", "exception": "RuntimeException: No luck"}]


@pytest.mark.parametrize(
    ("limit", "last", "answer", "is_over", "is_doubt"),
    [
        (0, 6, FAILED, True, False),
        (1, 6, FAILED, False, False),
        (0, 6, [], False, False),
        (0, None, FAILED, False, True),  # They may be old ones.
        (0, 6, REFUSED, False, True),
        (None, None, FAILED, False, False),
        (None, 6, REFUSED, False, False),
    ],
)
def test_the_limit_of_failed_jobs_goes_only_by_what_was_counted(limit, last, answer, is_over, is_doubt):
    context = context_of(StandInApp(newest_failed=answer))
    context.site, context.config.workers.max_failed_jobs = Site("/nowhere"), limit
    watcher = Watcher(context, "new", "old")
    watcher.last_failed_job = last
    assert (bool(watcher.excess("the switch")), bool(watcher.uncounted())) == (is_over, is_doubt)
    assert bool(watcher.count_failed_jobs("the switch")) == (last is not None and answer == FAILED)
