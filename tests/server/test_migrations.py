"""Which side of the switch a migration runs on, and what is said when one fails or cannot be undone."""

import shlex

import pytest

from lab import CURRENT, Traffic, faults
from lab.interruptions import HOLD_IN_MIGRATION, let_go, wait_for_lock, wait_until_held


def test_an_added_and_a_dropped_column_fail_no_request_and_guard_the_rollback(live, project):
    before = live.current()
    project.configure({"workers": {"mode": "none"}})
    faults.add_column(project)
    faults.drop_column(project)
    with Traffic(live, requests=30, jobs=0, paths=["/notes"]) as traffic:
        said = project.run("deploy").expect(0).stdout
    assert traffic.problems == {}
    order = ["add_title_to_notes", "current ->", "A backup of notes", "drop_legacy", "answered 200"]
    assert [said.rindex(words) for words in order] == sorted(said.rindex(words) for words in order)

    refusal = project.run("rollback").expect(1).stdout
    assert "drop_legacy_from_notes" in refusal
    assert "--yes" in refusal
    assert live.current() != before
    result = project.run("rollback", "--yes", "--json").expect(0)
    assert [name[18:] for name in result.json["hosts"][0]["migrations"]] == [
        "add_title_to_notes",
        "drop_legacy_from_notes",
    ]
    assert "These migrations stay applied" in result.stderr
    assert live.current() == before

    # That was accepted, so it is not held against the next deploy.
    faults.answers_500(project)
    project.run("deploy").expect(2)


def test_a_drop_before_the_switch_is_followed_by_the_switch_even_without_the_client(live, project):
    project.configure({"workers": {"mode": "none"}, "migrate": {"when": "before_switch"}})
    project.migration("hold", HOLD_IN_MIGRATION)
    faults.drop_column(project)
    client = project.start("deploy")
    wait_until_held(live)
    client.kill()
    let_go(live)
    wait_for_lock(live)
    assert (live.current(), live.get("/notes").status) == (live.releases()[1], 200)


@pytest.mark.parametrize(("database", "when", "code"), [("mariadb", "auto", 1), ("sqlite", "after_switch", 2)])
def test_a_failed_migration_names_what_ran_and_what_is_half_applied(live, project, database, when, code):
    project.configure({"workers": {"mode": "none"}, "migrate": {"when": when}})
    if database == "mariadb":
        live.start_mariadb()
        project.run("deploy").expect(0)
    before = live.current()
    ran = project.migration("fine", "Schema::create('fine', fn (Blueprint $table) => $table->id());")
    faults.failing_migration(project)
    never = project.migration("never", "Schema::drop('notes');")

    (host,) = project.run("deploy", "--json").expect(code).json["hosts"]
    (problem,) = host["problems"]
    assert "fail_halfway failed, and may be half applied" in problem["message"]
    assert f"These ran before it, and stay: {ran}." in problem["message"]
    assert "Migration failed on purpose" in problem["detail"]
    assert host["migrations"] == [ran]
    assert never not in live.read(f"{live.path}/.deployer/history.json")
    assert (live.current(), live.get("/notes").status) == (before, 200)
    probe = """
        require 'vendor/autoload.php'; $app = require 'bootstrap/app.php';
        $app->make(Illuminate\\Contracts\\Console\\Kernel::class)->bootstrap();
        echo json_encode(array_map([$app['db']->getSchemaBuilder(), 'hasTable'], ['fine', 'halfway']));
    """
    assert live.run(f"cd {CURRENT}; php -r {shlex.quote(probe)}", user="deploy").stdout == "[true,true]"


def test_a_failed_first_deploy_counts_its_many_migrations_and_keeps_only_the_end_of_their_output(server, project):
    project.configure({"workers": {"mode": "none"}})
    names = [project.migration(f"step_{number}", "echo str_repeat('row ', 300000), PHP_EOL;") for number in range(11)]
    faults.failing_migration(project)

    (host,) = project.run("deploy", "--json").expect(1).json["hosts"]
    assert host["migrations"][-11:] == names
    short = f"{len(host['migrations'])} migrations, from {host['migrations'][0]} to {names[-1]}."
    assert short in host["problems"][0]["message"]
    assert f"These migrations stay applied: {short}" in host["notes"]
    assert "Migration failed on purpose" in host["problems"][0]["detail"]
    assert 1 << 20 < server.infra.file(f"{server.path}/.deployer/migrate.log").size <= 4 << 20
