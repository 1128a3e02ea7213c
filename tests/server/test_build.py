"""`npm` here is a stand-in: a script that does what an install and a Vite build leave behind."""

import os
import signal

import pytest

from lab import CURRENT, wait_until

NPM = """#!/bin/bash
set -eu
for file in .env.production.local .env.production .env; do
  [[ ! -f $file ]] || while IFS== read -r name value; do [[ -v $name ]] || declare "$name=$value"; done < $file
done
echo "$* in $PWD" >> %s
[[ $1 == run ]] || { mkdir -p node_modules/vite; exit; }
test -d node_modules
mkdir -p public/build/assets
echo '{}' > public/build/manifest.json
exec > public/build/assets/app.js
echo "$(cat resources/js/app.js) ${VITE_HOST-unset} ${VITE_LOCAL-unset} ${DEPLOYER_SSH_KEY-no key}"
echo "${ASSET_URL-unset} ${SENTRY_TOKEN-unset} ${APP_URL-unset}" > public/build/assets/more.js
"""


@pytest.fixture
def npm_calls(project, tmp_path):
    """Makes the project a Vite app, and gives the stand-in's calls."""
    calls = tmp_path / "npm-calls"
    (tmp_path / "npm").write_text(NPM % calls)
    (tmp_path / "npm").chmod(0o755)
    project.env["PATH"] = f"{tmp_path}:{project.env['PATH']}"
    project.write("vite.config.js", "export default {}\n")
    project.write("package.json", '{"scripts": {"build": "vite build"}}')
    project.write("package-lock.json", "{}")
    project.write("resources/js/app.js", "first")
    project.write(".gitignore", project.read(".gitignore") + "/public/build\n/node_modules\n")
    project.configure({"workers": {"mode": "none"}})
    project.commit("Use Vite")
    return lambda: calls.read_text().splitlines()


def asset(server):
    return server.get("/build/assets/app.js").text.strip()


def test_a_vite_app_is_built_from_the_deployed_commit_with_the_servers_settings(live, project, npm_calls):
    live.set_env(VITE_HOST='"${APP_NAME}.example.com"')
    project.write(".env", "VITE_HOST=localhost\n")
    assert project.run("plan", "--json").expect(0).json["build"] == ["npm run build"]
    assert not (project.path / "public/build").exists()

    project.run("deploy", env={"DEPLOYER_SSH_KEY": project.read("id_ed25519")}).expect(0)
    assert asset(live) == "first Lab.example.com unset no key"
    assert live.exists(f"{CURRENT}/public/build/manifest.json")
    assert [(call.split()[0], call.split()[-1]) for call in npm_calls()] == [
        ("ci", str(project.path)),
        ("run", str(project.path)),
    ]
    project.change()
    assert "the last build is reused" in project.run("deploy").expect(0).output
    assert (asset(live), len(npm_calls())) == ("first Lab.example.com unset no key", 2)
    live.set_env(VITE_HOST="moved")
    project.run("deploy").expect(0)
    assert asset(live) == "first moved unset no key"
    live.set_env(VITE_HOST="Lab.example.com")
    built_here = project.read("public/build/assets/app.js")

    project.write("resources/js/app.js", "second")
    project.commit()
    project.write("resources/js/app.js", "uncommitted")
    assert "Uncommitted changes were left out" in project.run("deploy").expect(0).output
    assert asset(live).startswith("second ")

    project.commit()
    project.run("deploy", "--ref", "HEAD~2").expect(0)
    assert asset(live).startswith("first ")
    project.write(".env", "VITE_LOCAL=laptop\n")
    assert "only your own .env sets VITE_LOCAL" in project.run("deploy").expect(0).output
    assert asset(live) == "uncommitted Lab.example.com unset no key"
    assert project.read("public/build/assets/app.js") == built_here
    assert project.git("status", "--porcelain") == ""

    (project.path / ".env").unlink()
    os.mkfifo(project.path / ".env")
    assert "clean checkout of HEAD, since your own .env is a pipe" in project.run("deploy").expect(0).output


def test_a_local_copy_of_productions_settings_is_not_baked_in(live, project, npm_calls):
    def built():
        project.run("deploy").expect(0)
        return asset(live), live.get("/build/assets/more.js").text.strip()

    project.write(".git/info/exclude", project.read(".git/info/exclude") + "/.env.*\n")
    project.write(".env.production", "VITE_HOST=production\nASSET_URL=https://cdn\nSENTRY_TOKEN=kept\nAPP_URL=x\n")
    project.write(".env.production.local", "VITE_LOCAL=laptop\n")
    assert built() == ("first unset unset no key", "unset kept http://app.test")
    live.set_env(ASSET_URL="https://own")
    assert built() == ("first unset unset no key", "https://own kept http://app.test")

    project.git("add", "--force", ".env.production")  # Vite's own way to share settings.
    project.commit()
    assert built() == ("first production unset no key", "https://own kept http://app.test")


def test_no_release_goes_live_without_its_manifest_or_after_a_failed_build(live, project, npm_calls, tmp_path):
    old = live.current()
    assert "no public/build/manifest.json" in project.run("deploy", "--dir", ".").expect(1).output
    for build, words in [
        ({"local": ["true"]}, "no public/build/manifest.json"),
        ({"local": ["echo 'it broke' >&2; false", "npm run build"]}, "| it broke"),
        ({"local": ["npm run build"], "include": ["public/docs"]}, "did not make public/docs"),
    ]:
        project.configure({"build": build})
        assert words in project.run("deploy").expect(1).output

    project.configure({"build": {"local": [f"pwd > {tmp_path}/where; sleep 987"]}})
    project.write("resources/js/app.js", "uncommitted")
    running = project.start("deploy")
    checkout = wait_until(lambda: (tmp_path / "where").exists() and (tmp_path / "where").read_text().strip())
    running.signal(signal.SIGTERM)
    running.wait(60).expect(1)
    assert not (tmp_path / checkout).exists()
    assert (live.current(), live.releases()) == (old, [old])
