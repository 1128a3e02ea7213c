"""Where the output goes may fail, or be read by a CI runner. Neither changes what a run means."""

import json
import os
import pty
import subprocess
import sys

import pytest

from lab.client import client_environment

SAID = "###[error]x \\##[group]\n::error::y"
# The real task, progress and report, around a deploy that needs no server.
SCRIPT = f"""
import os, sys
from deployer import cli
from deployer.client import deploy as deploying
from deployer.protocol.events import Note, StepBegan
from deployer.protocol.failure import Problem
from deployer.protocol.reports import HostReport, Report

def deploy(project, progress, *_):
    exec(os.environ["MEANWHILE"])
    progress.event("web1", StepBegan("upload"))
    progress.event("web1", Note({SAID!r}))
    open("finished", "w").close()
    host = HostReport("web1", os.environ["OUTCOME"], "2", problems=[Problem({SAID!r}, "", {SAID!r})])
    return Report("deploy", host.outcome, "2", [host])

deploying.deploy = deploy
cli.main()
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "deploy.toml").write_text('path = "/srv/app"\nhosts = ["web1"]\n')

    def run(words, outcome="deployed", meanwhile="", **streams):
        env = client_environment(tmp_path) | {"OUTCOME": outcome, "MEANWHILE": meanwhile, "GITHUB_ACTIONS": "true"}
        env |= {"GITHUB_STEP_SUMMARY": "/dev/full", "GITHUB_OUTPUT": str(tmp_path), "TERM": "xterm"}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        argv = ["bash", "-c", f'exec "$0" -c "$1" {words}', sys.executable, SCRIPT]
        return subprocess.run(argv, cwd=tmp_path, env=env, text=True, **streams)

    return run


@pytest.mark.parametrize(
    ("words", "outcome", "code"),
    [
        ("deploy >/dev/full", "deployed", 0),
        ("deploy --json >/dev/full 2>/dev/full", "unproven", 3),
        ("deploy >&- 2>&-", "deployed", 0),
        ("deploy --json 1</dev/null", "rolled_back", 2),
    ],
)
def test_output_that_cannot_be_written_leaves_the_exit_code_alone(run, tmp_path, words, outcome, code):
    done = run(words, outcome)
    assert (done.returncode, (tmp_path / "finished").exists()) == (code, True)
    assert "Traceback" not in done.stderr
    assert ("Could not write to stdout" in done.stderr) == ("2>" not in words)


def test_a_pipe_whose_reader_has_left_is_no_error(run):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        done = run("deploy --json", stdout=pipe)
    assert done.returncode == 0 and "stdout" not in done.stderr


def test_a_terminal_that_hangs_up_during_the_deploy_does_not_end_it(run, tmp_path):
    terminal = "ours, theirs = os.openpty(); os.dup2(theirs, 1); sys.stdout.isatty() or sys.exit(9)"
    ours, theirs = pty.openpty()
    with open(ours), open(theirs) as screen:
        done = run("deploy", meanwhile=f"{terminal}; os.close(ours)", stdout=screen)
    assert (done.returncode, (tmp_path / "finished").exists()) == (0, True)
    assert "Input/output error" in done.stderr


def test_the_json_is_whole_with_stderr_closed_and_the_log_gone(run):
    done = run("deploy --json 2>&-", meanwhile="import shutil; shutil.rmtree(os.environ['XDG_STATE_HOME'])")
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (0, "deployed")


def test_a_task_that_only_prints_fails_when_it_cannot(run):
    done = run("config >/dev/full")
    assert done.returncode == 1 and "No space left on device" in done.stderr
    assert run("config").returncode == 0


def test_the_apps_words_are_no_workflow_command_in_json(run):
    done = run("deploy --json")
    assert json.loads(done.stdout)["hosts"][0]["problems"][0]["detail"] == SAID
    # The runner finds ##[ anywhere in a line, and :: at its start.
    lines = (done.stdout + done.stderr).splitlines()
    commands = [line for line in lines if "##[" in line or line.lstrip().startswith("::")]
    assert commands == ["::group::Every command and its output", "::endgroup::"]
