from tests.server.queue_tools import doctor


def test_one_host_has_a_wrong_clock(machine, servers, project, diagnosed):
    servers(2)
    project.configure({"workers": {"mode": "none"}, "migrate": {"when": "never"}})
    project.run("deploy").expect(0)
    assert "clock-drift" not in doctor(project)
    machine.run("date -s '+5 minutes'")
    diagnosed("clock-ahead")
