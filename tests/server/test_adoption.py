"""Servers that another tool deployed. Capistrano is the real one; the other layouts are stand-ins, made by hand."""

import json
import re
import subprocess

import pytest

from lab import CURRENT, SITE, Traffic, faults
from lab.installs import ROOT
from tests.server.checks import assert_all_on
from tests.server.queue_tools import doctor
from tests.server.schedule_tools import schedule, traces

CAPFILE = """
require "capistrano/setup"
require "capistrano/deploy"
require "capistrano/scm/git"
install_plugin Capistrano::SCM::Git
"""
DEPLOY_RB = f"""
set :application, "app"
set :repo_url, "/var/www/app.git"
set :branch, "main"
set :deploy_to, "{SITE}"
set :linked_files, [".env"]
set :linked_dirs, ["storage", "public/uploads"]
set :format_options, log_file: nil
after "deploy:updated", :laravel do
  on roles(:app) do
    execute "cd #{{release_path}} && mkdir -p storage/logs storage/framework/views" \\
      " && composer install --no-dev -nq && php artisan config:cache && php artisan migrate --force"
  end
end
after "deploy:published", :workers do
  on(roles(:app)) {{ execute "php #{{current_path}}/artisan queue:restart" }}
end
"""


def capistrano(project, server, task):
    home = project.path.parent / "capistrano"
    (home / "config/deploy").mkdir(parents=True, exist_ok=True)
    (home / "Capfile").write_text(CAPFILE)
    (home / "config/deploy.rb").write_text(DEPLOY_RB)
    ssh = f'keys: ["{project.path}/id_ed25519"], user_known_hosts_file: "{project.path}/known_hosts", config: false'
    stage = f'server "{server.address}", user: "deploy", roles: ["app"], ssh_options: {{ {ssh} }}'
    (home / "config/deploy/production.rb").write_text(stage)
    server.run("rm -rf /var/www/app.git")
    project.git("clone", "--quiet", "--bare", ".", str(server.container.www / "app.git"))
    server.run("chown -R deploy: /var/www/app.git")
    done = subprocess.run(["cap", "production", task], cwd=home, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_capistrano_server_is_taken_over_under_traffic_and_handed_back(server, project):
    capistrano(project, server, "deploy")
    theirs = server.current()
    server.write(f"{SITE}/shared/public/uploads/photo.txt", "photo", owner="deploy")
    server.supervisor()
    server.wait_for_workers(2)
    with Traffic(server, requests=8, jobs=2, paths=["/", "/notes", "/uploads/photo.txt"]) as traffic:
        project.change()
        ours = project.run("deploy", "--json").expect(0).json["release"]
        assert_all_on(server, ours, 2)

        project.change()
        capistrano(project, server, "deploy")
        assert_all_on(server, server.current(), 2)
        assert server.get("/").version == "v3"
        capistrano(project, server, "deploy:rollback")
        assert_all_on(server, ours, 2)

        project.run("rollback").expect(0)
        assert_all_on(server, theirs, 2)
    assert traffic.problems == {}
    assert f"deployed as release {ours}" in server.read(f"{SITE}/revisions.log")


AT_THE_ROOT = "mv shared/.env shared/storage .; ln -sfn $PWD/.env $PWD/storage $live/"
LAYOUTS = {
    "deployer-6": ("65", "mkdir .dep releases/63 releases/64; printf '20260101000000,%s\\n' 63 64 65 >.dep/releases"),
    "deployer-7-and-8": (
        "42",
        """mkdir .dep; echo 42 >.dep/latest_release; echo '{"release_name":"42"}' >.dep/releases_log
        ln -sfn ../../shared/.env ../../shared/storage $live/""",
    ),
    # Some set-ups share storage/ piece by piece.
    "ansistrano": (
        "20260102030405Z",
        """rm $live/storage; mkdir $live/storage; touch $live/storage/.gitignore
        ln -s ../../../shared/storage/{app,framework,logs} $live/storage/""",
    ),
    "envoyer": ("20990102030405", AT_THE_ROOT),
    "forge": (
        "12345678",
        f"""{AT_THE_ROOT}; mv shared/database.sqlite .; rmdir shared; sed -i /DB_DATABASE/d .env
        ln -s $PWD/database.sqlite $live/database/""",
    ),
}


def lay_out(server, layout):
    name, script = LAYOUTS[layout]
    server.run(
        f"""cd {SITE}; live=releases/{name}; mv releases/first $live; ln -sfn $live current
        rm $live/bootstrap/cache/*.php; {script}
        php $live/artisan config:cache; echo kept >$live/storage/app/upload""",
        user="deploy",
    )
    return name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_deployed_onto_and_rolled_back_to(by_hand, project, layout):
    theirs, releases = lay_out(by_hand, layout), set(by_hand.releases())
    project.configure({"workers": {"mode": "none"}, "keep": 2})
    with Traffic(by_hand, jobs=0, paths=["/notes"]) as traffic:
        ours = project.run("deploy", "--json").expect(0).json["release"]
        assert (by_hand.get("/").release, by_hand.read(f"{CURRENT}/storage/app/upload")) == (ours, "kept\n")
        project.run("rollback").expect(0)
    assert traffic.problems == {}
    assert by_hand.get("/notes").text.startswith(f'{{"count":{traffic.requests + 1},"note":{{"body":"{theirs}"')
    assert set(by_hand.releases()) == {*releases, ours}
    if layout == "deployer-6":
        assert by_hand.read(f"{SITE}/.dep/releases").endswith(f",65\n{ours},{ours}\n")
    if layout == "deployer-7-and-8":
        assert by_hand.read(f"{SITE}/.dep/latest_release") == f"{ours}\n"
        assert json.loads(by_hand.read(f"{SITE}/.dep/releases_log").splitlines()[-1])["release_name"] == ours
        assert by_hand.exists(f"{SITE}/releases/{ours}/BAD_RELEASE")


def test_deployers_lock_is_respected_and_held_and_a_bad_takeover_goes_back(by_hand, project):
    theirs, lock = lay_out(by_hand, "deployer-7-and-8"), f"{SITE}/.dep/deploy.lock"
    by_hand.write(lock, "ci\n", owner="deploy")
    assert "Deployer's lock is held by ci" in project.run("deploy").expect(1).stdout
    assert by_hand.read(lock) == "ci\n"

    # With Laravel's own nginx settings only index.php reaches PHP, so their release cannot be asked its name.
    by_hand.run(f"rm {lock}; sed -i 's#location ~ .*{{#location = /index.php {{#' /etc/nginx/sites-available/default")
    by_hand.run("systemctl restart nginx")
    project.configure({"workers": {"mode": "none"}, "hooks": [{"before": "switch", "run": f"test -e {lock}"}]})
    faults.answers_500(project)
    health = project.run("deploy", "--json").expect(2).json["hosts"][0]["health"]
    assert (health["release"], health["evidence"].partition(":")[0]) == (theirs, "inferred")
    assert by_hand.get("/").release == theirs
    assert not by_hand.exists(lock)


def test_a_plain_checkout_is_refused_with_steps_that_convert_it(by_hand, project):
    old = "/var/www/checkout"
    by_hand.run(f"""
        cp -aL {CURRENT} {old}; mv {SITE}/shared/database.sqlite {old}/database/; rm -r {SITE}/* {old}/bootstrap/cache/*
        sed -i 's#^DB_DATABASE=.*#DB_DATABASE={old}/database/database.sqlite#' {old}/.env
    """)
    project.configure({"path": old})
    steps = project.run("deploy").expect(1).stdout
    assert f"ln -s {old}/.env {old}/storage <path>/shared/" in steps
    assert "the scheduler's cron line" in steps
    assert not by_hand.exists(f"{old}/.deployer")

    by_hand.run(f"mkdir {SITE}/shared; ln -s {old}/.env {old}/storage {SITE}/shared/", user="deploy")
    schedule(project, "$schedule->call(fn () => trace('tick'))->name('tick')->everyMinute();")
    project.configure({"path": SITE, "health": {"enabled": False}, "workers": {"mode": "none"}})
    project.run("deploy").expect(0)
    assert by_hand.get("/notes").status == 200
    assert by_hand.run(f"readlink -f {CURRENT}/storage").stdout == f"{old}/storage\n"

    by_hand.run("crontab -", user="deploy", stdin=f"* * * * * php {old}/artisan schedule:run\n")
    assert "no-scheduler" in doctor(project)
    line = re.search(r"(?m)^\* \* .*\n", (ROOT / "docs/guide/moving.md").read_text())[0].replace("<path>", SITE)
    by_hand.run("crontab -", user="deploy", stdin=line)
    assert "no-scheduler" not in doctor(project)
    by_hand.run(line.removeprefix("* * * * * "), user="deploy")
    assert [trace[1] for trace in traces(by_hand, "tick")] == [by_hand.current()]
