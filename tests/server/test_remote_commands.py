import os
import pty
import signal
import subprocess

import pytest

from lab import SITE, wait_until


def test_artisan_and_run_pass_on_words_output_and_exit_codes(live, project):
    assert "create_notes_table" in project.run("artisan", "migrate:status --no-ansi").expect(0).stdout
    refused = project.run("artisan", "'no; touch /tmp/ran $(id)'").expect(1)
    assert "$(id)" in refused.output and not live.exists("/tmp/ran")
    result = project.run("run", "pwd -P; echo 'é [bold]' >&2; printf end; exit 42").expect(42)
    assert (result.stdout, result.stderr) == (f"{SITE}/releases/{live.current()}\nend\n", "é [bold]\n")
    [host] = project.run("run", "seq 100000; false | cat; echo no", "--json").expect(1).json["hosts"]
    assert host["stdout"].split() == [str(number) for number in range(1, 100001)]
    project.run("run", "touch /tmp/ran", "--dry").expect(0)
    assert not live.exists("/tmp/ran")


def test_output_comes_as_it_is_made_and_ctrl_c_ends_the_command(live, project):
    running = project.start("run", "echo started; sleep 987")
    running.wait_for("started")
    running.signal(signal.SIGINT)
    assert "Traceback" not in running.wait().expect(1).output
    wait_until(lambda: "sleep 987" not in live.run("ps -eo args").stdout, what="the command to end")


def test_a_command_runs_on_the_first_host_unless_asked(servers, project):
    for server in servers(2):
        server.run(f"mkdir -p {SITE}/releases/1; ln -s releases/1 {SITE}/current", user="deploy")
    assert project.run("run", "hostname").expect(0).stdout == "web1\n"
    assert project.run("run", "hostname", "--only", "web2").expect(0).stdout == "web2\n"
    assert sorted(project.run("run", "hostname", "--all").expect(0).stdout.splitlines()) == [
        "web1 | web1",
        "web2 | web2",
    ]


@pytest.mark.parametrize("transport", ["openssh", "fabric"])
def test_a_stage_asks_on_the_terminal_and_then_the_shell_opens_in_the_live_release(live, project, transport):
    project.configure({"ssh": {"transport": transport}, "stages": {"production": {"confirm": True}}})
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    seen = bytearray()

    def shows(text):
        try:
            seen.extend(os.read(ours, 1 << 16))
        except BlockingIOError:
            return text.encode() in seen

    child = subprocess.Popen(
        ["setsid", "--ctty", "invoke", "shell", "--stage=production"], cwd=project.path, env=project.env, **streams
    )
    try:
        wait_until(lambda: shows("Type production to go on"), what="the question")
        os.write(ours, b"production\n")
        wait_until(lambda: shows("deploy@web1:"), what="the prompt")
        os.write(ours, b"pwd -P; exit 5\n")
        wait_until(lambda: shows(f"{SITE}/releases/{live.current()}"), what="the directory")
        assert child.wait(60) == 5
    finally:
        child.kill()
        os.close(ours)
        os.close(theirs)


def test_a_deploy_with_nowhere_to_print_goes_live_and_exits_0(live, project):
    old = live.current()
    # The hook's child keeps its output open, as a build's daemon does, until the deploy has ended.
    daemon = {"after": "build", "local": True, "run": "tail --pid=$PPID -f /dev/null &"}
    project.configure({"workers": {"mode": "none"}, "hooks": [daemon]})
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": "/dev/full", "XDG_STATE_HOME": "/dev/full"}
    project.run("-c", "exec invoke deploy --json >/dev/full 2>&-", program="bash", env=env).expect(0)
    assert live.current() != old

    said = project.run("run", "echo '##[error]no'", "--json").expect(0)
    assert "##[" not in said.output and said.json["hosts"][0]["stdout"] == "##[error]no\n"
