from lab import SITE, faults


def everything(server):
    return server.run(f"find {SITE} -printf '%p %s %T@ %m\\n' | sort | md5sum").stdout


def test_a_plan_foretells_the_deploy_and_changes_nothing(live, project):
    old = live.current()
    live.supervisor()
    pids = {worker.pid for worker in live.wait_for_workers(2, old)}
    faults.add_column(project)
    (project.path / "public/robots.txt").unlink()
    faults.drop_column(project)
    for number in range(5):  # So many that the host has to ask for the first ones.
        project.migration(f"later_{number}", "")
    before = everything(live)

    planned = project.run("plan", "--json").expect(0)
    [host] = planned.json["hosts"]
    assert host["commits"] == project.git("log", "--format=%h %s", "-7").splitlines()
    changed = project.git("diff", "--name-only", "--diff-filter=AM", "HEAD~7").split()
    assert (host["changed"], host["removed"]) == (changed, ["public/robots.txt"])
    assert host["bytes"] == sum((project.path / path).stat().st_size for path in changed)
    assert [(each["side"], each["when"], each["kind"], each["breaks"]) for each in host["migrations"]] == [
        ("before_switch", "before_switch", "adds", None),
        ("after_switch", "after_proof", "removes", "drops"),
        *[("before_switch", "before_switch", "adds", None)] * 5,
    ]
    assert "last, once the release is proven: 2025_01_01_000003_drop_legacy_from_notes removes: drops notes.legacy" in (
        " ".join(planned.stderr.split())
    )
    assert {worker["pid"] for worker in host["workers"]} == pids
    for form in (["deploy", "--dry-run"], ["--dry", "deploy"], ["deploy", "--dry"]):
        assert project.run(*form, "--json").expect(0).json == planned.json
    assert everything(live) == before
    assert {worker.pid for worker in live.workers()} == pids

    deployed = project.run("deploy", "--json").expect(0).json
    assert deployed["hosts"][0]["migrations"] == [
        each["name"] for each in sorted(host["migrations"], key=lambda each: each["kind"])
    ]


def test_a_plan_names_every_obstacle_at_once(live, project):
    live.supervisor(command=f"/usr/bin/php {SITE}/releases/{live.current()}/artisan queue:work", directory=None)
    live.wait_for_workers(2)
    project.run("lock", "Black Friday").expect(0)
    live.set_env(APP_NAME="Two words")
    project.env |= {"GIT_COMMITTER_DATE": "1600000000 +0000"}
    project.git("commit", "--amend", "--no-edit")
    output = project.run("plan").expect(1).output
    for words in ("Black Friday", ".env, line 10", "is older than the live one", "is pinned to", "takes back"):
        assert words in output


def test_a_plan_for_empty_servers_leaves_them_empty(servers, project):
    fleet = servers(2)
    fleet[1].run(f"rm -r {SITE}/shared")
    before = [everything(server) for server in fleet]
    first, second = project.run("plan", "--json").expect(1).json["hosts"]
    assert first["changed"] == [path for path in project.git("ls-files").split() if "bootstrap/cache" not in path]
    assert [each["side"] for each in first["migrations"]] == ["before_switch"] * 2
    assert (first["problems"], second["problems"][0]["message"]) == ([], f"There is no .env in {SITE}/shared.")
    assert [everything(server) for server in fleet] == before
