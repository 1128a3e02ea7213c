"""Supervisor's and systemd's files, as people really write them."""

import pytest

from deployer.agent.processes import supervisor_config, systemd
from deployer.agent.processes.slots import signal_name

PROGRAM = "[program:w]\ncommand=php artisan queue:work\nprocess_name=w%(process_num)d\nnumprocs=%(ENV_N)s\n"


@pytest.mark.parametrize(
    ("main", "environment", "ran", "names"),
    [
        ("", {"N": "3"}, [], ["w:w0", "w:w1", "w:w2"]),
        ('environment=A="a,N=9",N="2"', {}, [], ["w:w0", "w:w1"]),
        ("", {}, ["w0", "w1", "w7"], ["w:w0", "w:w1"]),
        ("", {}, [], ["w:w0"]),
        ("", {"N": "0"}, ["w0"], []),
    ],
)
def test_numprocs_from_a_variable(tmp_path, main, environment, ran, names):
    (tmp_path / "main.conf").write_text(f"[supervisord]\n{main}\n{PROGRAM}")
    sections, _ = supervisor_config.read_config(str(tmp_path / "main.conf"), lambda: environment)
    assert [name for name, _ in supervisor_config.processes(sections, ran.__contains__)] == names


def test_variables_in_commands_and_includes(tmp_path):
    (tmp_path / "main.conf").write_text("[include]\nfiles=%(ENV_DIR)s/*.ini %(ENV_UNSET)s/*.ini\n")
    (tmp_path / "a.ini").write_text("[program:w]\nenvironment=Q=mail\ncommand=%(ENV_DIR)s/x %(ENV_Q)s 5%% %%(here)s\n")
    sections, unread = supervisor_config.read_config(str(tmp_path / "main.conf"), lambda: {"DIR": str(tmp_path)})
    assert dict(supervisor_config.processes(sections))["w:w"]["command"] == f"{tmp_path}/x mail 5% %(here)s"
    assert unread == ["%(ENV_UNSET)s/*.ini"]


@pytest.mark.parametrize(
    ("options", "files", "found"),
    [
        ("-n -c /any/where.conf", [], "/any/where.conf"),
        ("-nc own.conf", [], "{root}/cwd/own.conf"),
        ("-n", ["venv/etc/supervisord.conf", "venv/supervisord.conf"], "{root}/venv/etc/supervisord.conf"),
        ("-n", ["venv/supervisord.conf", "cwd/supervisord.conf"], "{root}/venv/supervisord.conf"),
        ("-n", ["cwd/supervisord.conf", "cwd/etc/supervisord.conf"], "{root}/cwd/supervisord.conf"),
        ("-n", ["cwd/etc/supervisord.conf"], "{root}/cwd/etc/supervisord.conf"),
    ],
)
def test_where_supervisor_looks_for_its_config(tmp_path, options, files, found):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    argv = ["python3", f"{tmp_path}/venv/bin/supervisord", *options.split()]
    assert supervisor_config.locate(argv, f"{tmp_path}/cwd") == found.format(root=tmp_path)


def test_a_units_variables_come_from_its_drop_ins_and_files_too(tmp_path):
    (tmp_path / "unit").write_text(
        f'[Service]\nEnvironment="A=a b" N=1\n#Environment=X=1\nEnvironmentFile=-{tmp_path}/%p\n'
    )
    (tmp_path / "drop-in").write_text("[Service]\nEnvironment = B=%i-100%%\n")
    (tmp_path / "s").write_text("N='4'\n")
    unit = {"Id": "s@one.service", "FragmentPath": f"{tmp_path}/unit", "DropInPaths": f"{tmp_path}/drop-in"}
    assert systemd.environment_of(unit) == {"A": "a b", "B": "one-100%", "N": "4"}


@pytest.mark.parametrize(
    ("setting", "name"), [("INT", "INT"), ("sigquit", "QUIT"), ("2", "INT"), ("KILL", "TERM"), ("", "TERM")]
)
def test_a_managers_stop_signal(setting, name):
    assert signal_name(setting) == name
