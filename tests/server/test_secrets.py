import json
import os
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from deployer.protocol.cuts import MOST_KEPT
from lab import SITE, faults
from lab.server import ENV
from tests.server.queue_tools import sql


def until_seen(name):
    return f"until [ -e {SITE}/seen-{name} ]; do sleep 0.1; done"


@contextmanager
def command_lines(site):
    """Those of every process below this one: the client's, and the lab server's."""
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.04):
            pids = [os.getpid()]
            for pid in pids:
                with suppress(OSError):
                    seen.add(Path(f"/proc/{pid}/cmdline").read_bytes())
                    for thread in os.listdir(f"/proc/{pid}/task"):
                        pids += Path(f"/proc/{pid}/task/{thread}/children").read_text().split()
            for name in re.findall(rb"/seen-(\w+)", b" ".join(seen)):
                (site / f"seen-{name.decode()}").touch()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()


def test_planted_secrets_reach_no_output_log_or_process_list(live, project, tmp_path):
    names = ["env", "url", "pushed", "laptop", "auth_file", "auth_variable", "ci", "webhook", "passphrase"]
    planted = {name: uuid4().hex for name in names}
    server_env = f"{ENV}STRIPE_SECRET={planted['env']}\nMAIL_URL=smtp://me:{planted['url']}@mail\n"
    live.run(f"cat > {SITE}/shared/.env", stdin=server_env)
    project.write(".env", f"DB_PASSWORD={planted['laptop']}\n")
    project.write(".env.production", f'{server_env}SIGNING_KEY="first line\n{planted["pushed"]}"\n')
    project.write("auth.json", json.dumps({"bearer": {"one.example": planted["auth_file"]}}))
    project.write(".git/info/exclude", project.read(".git/info/exclude") + "/auth.json\n/.env.production\n")
    env = {
        "COMPOSER_AUTH": json.dumps({"bearer": {"two.example": planted["auth_variable"]}}),
        "DEPLOYER_SSH_KEY": project.read("id_ed25519"),
        "DEPLOYER_SSH_KEY_PASSPHRASE": planted["passphrase"],
        "NPM_TOKEN": planted["ci"],
        "CHAT": f"not a URL/{planted['webhook']}",
        "GITHUB_ACTIONS": "true",
        **{name: str(tmp_path / name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")},
    }
    planted["ssh_key"] = env["DEPLOYER_SSH_KEY"].splitlines()[3]
    # Everything that runs does its best to print what it knows.
    composer = json.loads(project.read("composer.json"))
    composer["scripts"]["post-install-cmd"] = [f"printenv COMPOSER_AUTH | tee /var/lib/lab/auth; {until_seen('php')}"]
    project.write("composer.json", json.dumps(composer))
    project.commit()
    hooks = [
        {"after": "build", "run": f"cat .env; env; {until_seen('hook')}"},
        {"after": "build", "run": "cat .env* auth.json; env", "local": True},
    ]
    settings = {"hooks": hooks, "build": {"local": ["env"]}, "notify": [{"url_env": "CHAT"}]}
    project.configure({"workers": {"mode": "none"}, **settings})

    def run(code, *arguments):
        return project.run(*arguments, "--verbose", env=env).expect(code).output

    with command_lines(live.container.www / "app") as seen:
        outputs = [run(0, "deploy"), run(1, "env-diff"), run(0, "env-push", "--json"), run(0, "config")]
        outputs += [run(0, "run", "cat .env; cat .env >&2"), run(0, "plan"), run(0, "verify")]
        faults.on_boot(project, r"throw new \RuntimeException(file_get_contents(base_path('.env')));")
        outputs.append(run(1, "deploy"))

    given = json.loads(live.read("/var/lib/lab/auth"))
    assert given == {"bearer": {"one.example": planted["auth_file"], "two.example": planted["auth_variable"]}}
    for words in ("STRIPE_SECRET=[hidden]", "NPM_TOKEN=[hidden]", "DB_PASSWORD=[hidden]", '.example": "[hidden]"'):
        assert words in outputs[0]
    assert "STRIPE_SECRET=[hidden]" in outputs[-1]
    assert any(b"cat .env; env" in line for line in seen) and any(b"composer" in line for line in seen)
    files = [*(tmp_path / "state").rglob("*.log"), *tmp_path.glob("GITHUB_*")]
    assert len(files) > 4
    places = {
        "the output": "\n".join(outputs),
        "the logs": "\n".join(file.read_text() for file in files),
        "a process list": b"\n".join(seen).decode(errors="replace"),
        "the server's logs": live.run(f"journalctl; cat {SITE}/.deployer/*.json").stdout,
    }
    assert [(name, place) for name, secret in planted.items() for place in places if secret in places[place]] == []
    assert not live.exists(f"{SITE}/current/auth.json")


def test_no_piece_of_a_secret_shows_where_a_long_text_is_cut(live, project):
    secret, basic = "Zq1Zq2 Zq3Zq4 Zq5Zq6 Zq7Zq8", "Zq9Zq0Zq9"
    live.run(f"cat > {SITE}/shared/.env", stdin=f'{ENV}SIGNING_KEY="{secret}"\n')
    project.configure({"workers": {"mode": "none"}, "health": {"url": f"http://me:{basic}@app.test/up"}})
    outputs = {"config": project.run("config").expect(0).output}

    exception = f"{'x ' * 990}{secret}"
    columns = "uuid, connection, queue, payload, exception"
    sql(live, f"insert into failed_jobs ({columns}) values ('1', 'redis', 'default', '{{}}', '{exception}');")
    outputs["a failed job"] = project.run("failed", "--json").expect(0).output
    # The line outgrows what is held back for it while only a part of the secret has been printed.
    line = f"head -c {MOST_KEPT - 10} /dev/zero | tr '\\0' x; sed -n 's/^SIGNING_KEY=//p' .env | head -c 16; sleep 0.2"
    rest = f"sed -n 's/^SIGNING_KEY=//p' .env | tail -c +17; echo {basic}"
    outputs["a long line"] = project.run("run", f"{line}; {rest}").expect(0).output[-1000:]

    said = f"PHP_EOL.str_repeat('x', 485).'{secret}'"
    project.migration("say_it", f"fwrite(STDERR, {said}); exit(3);")
    outputs["a migration"] = project.run("deploy").expect(1).output
    project.revert()
    stopped = {"after": "check", "run": "grep ^SIGNING_KEY .env | head -c 30; sleep 60", "timeout": 1}
    project.configure({"hooks": [stopped]})
    outputs["a hook that was stopped"] = project.run("deploy").expect(1).output
    project.configure({"hooks": []})
    faults.on_boot(project, f"echo str_repeat('x', 485), '{secret}'; exit(3);")
    outputs["a boot"] = project.run("deploy").expect(1).output

    assert "app.test/up" in outputs["config"] and 'SIGNING_KEY="[hidden]' in outputs["a hook that was stopped"]
    assert all("x" * 400 in outputs[name] for name in ("a long line", "a migration", "a boot"))
    assert "x " * 900 in outputs["a failed job"]
    outputs["the logs"] = "".join(file.read_text() for file in project.path.parent.glob("state/*/*.log"))
    assert "$ " in outputs["the logs"]
    assert [name for name, output in outputs.items() if "Zq" in output] == []
