import tomllib

from lab import SITE

ARGUMENTS = ["init", "--ssh-config", "ssh_config", "--path", SITE]


def test_init_reads_the_servers_and_what_it_writes_deploys(by_hand, servers, project):
    servers(2)
    by_hand.supervisor()
    by_hand.wait_for_workers(2)
    for name in ("deploy.toml", "tasks.py"):
        (project.path / name).unlink()

    result = project.run(*ARGUMENTS, "--host", "web1, web2", program="deployer").expect(0)

    php = by_hand.run("php -r 'echo PHP_VERSION;'").stdout
    assert f"web1: PHP {php}; release first is live; workers: 2 x queue:work under Supervisor" in result.output
    assert f"web2: PHP {php}; nothing is live; workers: none" in result.output
    assert tomllib.loads(project.read("deploy.toml"))["hosts"] == ["web1", {"ssh": "web2", "roles": ["web"]}]
    assert not by_hand.exists(f"{SITE}/.deployer")
    project.run("plan").expect(0)


def test_init_writes_nothing_until_it_can_log_in_and_names_what_the_server_lacks(server, project):
    (project.path / "deploy.toml").unlink()
    assert "root@" not in project.run(*ARGUMENTS, "--host", "nobody@web1", program="deployer").expect(1).output
    assert not (project.path / "deploy.toml").exists()
    result = project.run("init", "--ssh-config=ssh_config", "--host=web1", "--path=/srv/shop", program="deployer")
    assert "sudo install -d -o deploy /srv/shop" in result.expect(0).output
    assert "`deployer env-push`" in result.output
