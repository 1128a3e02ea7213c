import json
import random

from deployer.protocol import env_edits
from lab import SITE, faults
from lab.server import ENV
from tests.server.checks import assert_all_on
from tests.server.terminal import at_terminal
from tests.server.test_env import FILE, cached


def test_one_setting_changes_under_the_proof_and_the_way_back_of_a_push(go_live, project):
    faults.on_boot(project, f"if (config('app.env') === 'Bad' && {faults.MANAGED_WORKER}) exit(9);")
    live = go_live()
    old = live.current()
    live.supervisor(count=1)
    live.wait_for_workers(1, old)
    live.allow_sudo("/usr/bin/supervisorctl")
    assert "~ APP_ENV" in project.run("env-set", "APP_ENV=Other", "--dry").expect(0).output
    assert "APP_DEBUG" in project.run("env-set", "APP_DEBUG=true").expect(1).output
    assert "Did you mean REDIS_HOST?" in project.run("env-unset", "REDIS_HOTS").expect(1).output
    assert "The previous .env is back" in project.run("env-set", "APP_ENV=Bad").expect(2).output
    assert live.read(FILE) == ENV
    assert_all_on(live, old, 1)

    report = project.run("env-set", "APP_ENV=it's #1 ${APP_NAME}", "VITE_ADDED=", "--json").expect(0).json
    assert report["notes"] == ["The assets get VITE_ADDED only when the next deploy builds them."]
    assert_all_on(live, report["release"], 1)
    assert report["release"] != old and cached(live, "env") == "it's #1 ${APP_NAME}"
    assert live.read(FILE) == ENV.replace("=production", '="it\'s #1 \\${APP_NAME}"') + "VITE_ADDED=\n"


def test_a_secret_is_typed_unseen_or_piped_and_each_host_keeps_its_own_file(servers, project):
    first, second = servers(2)
    second.set_env(REGION="east")
    with at_terminal(project, "deployer", "env-set", "API_TOKEN") as terminal:
        terminal.answer("Value of API_TOKEN", "typed in secret\n")
        assert "in secret" not in terminal.expect(0)
    with at_terminal(project, "deployer", "env-set", "API_TOKEN") as terminal:
        terminal.answer("Value of API_TOKEN", "the first line\nthe second\n")
        assert "more than one line" in terminal.expect(1)
    project.run("-c", r"printf 'one\r\ntwo\r\n' | invoke env-set PEM", program="bash").expect(0)
    assert "No value was given" in project.run("env-set", "API_TOKEN").expect(1).output
    assert project.run("env-unset", "REDIS_HOST", "--json").expect(0).json["outcome"] == "written"
    kept, added = ENV.replace("REDIS_HOST=127.0.0.1\n", ""), 'API_TOKEN="typed in secret"\nPEM="one\\ntwo"\n'
    assert (first.read(FILE), second.read(FILE)) == (kept + added, f"{kept}REGION=east\n{added}")


def test_no_push_undoes_a_set_unawares_and_a_ci_job_can_still_push_its_own_changes(server, project, tmp_path):
    def push_from_ci(text, code):
        project.write("../ci.env", text)
        fresh = {"XDG_STATE_HOME": f"{tmp_path}/runner-{len(list(tmp_path.iterdir()))}"}
        return project.run("env-push", "--file", "../ci.env", env=fresh).expect(code).output

    assert "would replace APP_ENV" in push_from_ci(ENV.replace("=production", "=other"), 1)
    push_from_ci(ENV + "MAIL_HOST=one\n", 0)
    push_from_ci(ENV + "MAIL_HOST=two\n", 0)
    assert server.infra.file(f"{SITE}/.deployer/pushed.json").mode == 0o600
    project.run("env-pull").expect(0)
    project.run("env-set", "MAIL_HOST=three").expect(0)
    assert "MAIL_HOST changed on web1" in project.run("env-push").expect(1).output
    assert "would replace MAIL_HOST" in push_from_ci(ENV + "MAIL_HOST=two\n", 1)
    assert server.read(FILE) == ENV + "MAIL_HOST=three\n"


def test_laravel_reads_exactly_the_value_that_was_set(server):
    chance = random.Random(1)
    pieces = ["${A}", "$", '="', '"', "'", " ", "#", "\\", "n", "x", "\n", "\r", "\t", "=", "é", "{", "`", "\u00a0"]
    values = ["".join(chance.choices(pieces, k=chance.randint(0, 6))) for _ in range(3000)]
    server.write("/root/texts.json", json.dumps([env_edits.apply("A=1\nB=2\nC=3", {"B": new}) for new in values]))
    php = r"""<?php require '/usr/share/php/Dotenv/autoload.php';
        $texts = json_decode(file_get_contents('/root/texts.json'));
        echo json_encode(array_map([Dotenv\Dotenv::class, 'parse'], $texts));"""
    assert json.loads(server.run("php", stdin=php).stdout) == [{"A": "1", "B": value, "C": "3"} for value in values]
