import signal

import pytest

from lab import SITE, faults, wait_until
from tests.server.databases import Database
from tests.server.terminal import at_terminal

INTERVIEW = r"""<?php
Illuminate\Support\Facades\Artisan::command('interview', function () {
    $name = $this->ask('Who is there?');
    $letters = strlen($this->secret('The password?'));
    $token = exec('grep API_TOKEN .env | cut -d= -f2');
    echo "$name has $letters letters on ", exec('stty size </dev/tty'), ': ', substr($token, 0, 9);
    usleep(300000);
    echo substr($token, 9);
    return 7;
});
"""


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
    with at_terminal(project, "invoke", "shell", "--stage=production") as terminal:
        terminal.answer("Type production to go on", "production\n")
        terminal.answer("deploy@web1:", "pwd -P; exit 5\n")
        assert f"{SITE}/releases/{live.current()}" in terminal.expect(5)


def test_artisan_asks_its_questions_at_a_terminal_and_still_hides_secrets(live, project):
    project.configure({"workers": {"mode": "none"}, "migrate": {"when": "never"}})
    project.write("routes/interview.php", INTERVIEW)
    faults.on_boot(project, "require base_path('routes/interview.php');")
    waits = "echo 'in the migration'; while (! file_exists('/tmp/go')) usleep(20000);"
    project.migration("slow", f"{waits} Schema::create('finished', fn ($table) => $table->id());")
    project.run("deploy").expect(0)
    live.set_env(API_TOKEN="a-secret-of-the-site")

    with at_terminal(project, "sh", "-c", "invoke artisan interview; echo exit $?; stty -a") as terminal:
        terminal.answer("Who is there?", "Zoë\r")
        modes = "stty -a -F /proc/$(pgrep -of '^[^ ]*php[^ ]* artisan interview')/fd/0"
        wait_until(lambda: " -echo " in live.run(modes).stdout, what="the echo to be turned off")
        terminal.answer("The password?", "unseen\r")
        screen = terminal.expect(0)
    assert "Zoë has 6 letters on 24 80: [hidden]" in screen and "exit 7" in screen and " icanon" in screen
    assert "unseen" not in screen and "a-secret" not in screen
    with at_terminal(project, "deployer", "artisan", "interview") as terminal:
        terminal.answer("Who is there?", "\x03")
        terminal.expect(130)

    with at_terminal(project, "deployer", "artisan", "migrate") as terminal:
        terminal.answer("run this command?", "y")  # Laravel Prompts takes one key at a time.
        terminal.answer("● Yes" if "┌" in terminal.screen else "> y", "\r")
        terminal.answer("in the migration", "\x03")
        terminal.wait_for("A migration is left to finish")
        live.run("touch /tmp/go")
        terminal.expect(0)
    assert Database(live, "sqlite")("select count(*) from finished;") == ["0"]

    project.migration("typed", "Schema::create('typed', fn ($table) => $table->id());")
    project.run("deploy").expect(0)
    project.run("artisan", "migrate").expect(1)  # Nobody is there to say yes.
    project.run("artisan", "migrate", "--force").expect(0)
    assert Database(live, "sqlite")("select count(*) from typed;") == ["0"]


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
