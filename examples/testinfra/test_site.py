"""Run in the app's directory: pytest test_site.py --hosts=ssh://deploy@example.com"""


def test_the_workers_run_the_live_release(deployment):
    deployment.assert_workers_on_live_release(at_least=2)


def test_current_leads_to_the_verified_release(deployment, host):
    release = deployment.verify().release
    assert host.file(f"{deployment.path}/current").linked_to.endswith(f"/releases/{release}")


def test_others_cannot_read_the_env_file(deployment, host):
    assert not host.file(f"{deployment.path}/shared/.env").mode & 0o007
