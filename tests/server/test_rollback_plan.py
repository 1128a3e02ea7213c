from lab import SITE, DelayProxy, faults


def test_a_dry_rollback_names_the_release_that_a_real_one_goes_to(live, project):
    first = live.current()
    project.configure({"workers": {"mode": "none"}, "migrate": {"grace": 0}})
    assert "no earlier good release" in project.run("rollback", "--dry").expect(1).stdout
    faults.drop_column(project)
    project.run("deploy").expect(0)
    second, history = live.current(), live.read(f"{SITE}/.deployer/history.json")

    said = project.run("rollback", "--dry").expect(1).stdout
    assert f"from {second} back to {first} (" in said and "Start the app" in said and "add --yes" in said
    [host] = project.run("--dry", "rollback", "--yes", "--json").expect(0).json["hosts"]
    assert (host["target"], len(host["migrations"])) == (first, 1)
    assert (live.current(), live.read(f"{SITE}/.deployer/history.json")) == (second, history)
    project.run("rollback", "--yes")
    assert live.current() == first


def test_a_host_that_has_answered_does_not_stop_a_slower_one(servers, project):
    fleet = servers(2)
    project.configure({"workers": {"mode": "none"}})
    first, _ = (project.run("deploy", "--json").expect(0).json["release"] for _ in range(2))
    with DelayProxy(fleet[1].address, 100) as proxy:
        project.connect_through("web2", proxy.address, proxy.port)
        hosts = project.run("rollback", "--dry", "--json").expect(0).json["hosts"]
    assert [host["target"] for host in hosts] == [first, first]
