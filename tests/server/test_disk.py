"""Full disks, and clean-up that goes wrong."""

import pytest

from lab import SITE, Traffic

FILL = {
    "bytes": "cat /dev/zero >>/var/www/filler",
    "inodes": "while touch /var/www/filler-$RANDOM$RANDOM; do :; done",
}


@pytest.mark.stock
@pytest.mark.parametrize("lacking", ["bytes", "inodes"])
def test_a_full_disk_aborts_a_deploy_and_still_allows_a_rollback(live, project, lacking):
    first = live.current()
    project.configure({"workers": {"mode": "none"}})
    project.change()
    project.run("deploy").expect(0)
    live.wait_until_quiet()
    releases = live.releases()
    live.run(f"mkdir {SITE}/.dep; chown deploy {SITE}/.dep; rm -r {SITE}/.deployer/trees/spare")

    live.limit_disk(**({"free_bytes": 5 << 20} if lacking == "bytes" else {"free_inodes": 500}))
    with Traffic(live, jobs=0) as traffic:
        assert "no space left" in project.run("deploy").expect(1).stdout.lower()
    assert (live.releases(), traffic.problems) == (releases, {})

    live.wait_until_quiet()
    live.run(FILL[lacking], check=False)
    assert "out of bytes or inodes" in project.run("deploy").expect(1).stdout
    assert live.run(f"ls {SITE}/.deployer | grep -c reserve").stdout == "8\n"
    project.run("rollback").expect(0)
    assert live.get("/").release == first

    live.limit_disk()
    assert "cut off" not in project.run("deploy").expect(0).stdout


def test_pruning_spares_data_and_its_trouble_fails_no_deploy(live, project):
    with_upload = live.current()
    live.write(f"{SITE}/current/public/uploads/photo.jpg", "the only copy", owner="deploy")
    project.configure({"keep": 2, "workers": {"mode": "none"}})
    assert "The app wrote public/uploads/photo.jpg" in project.run("deploy").expect(0).stdout
    undeletable = live.current()
    live.write(f"{SITE}/current/bootstrap/cache/roots/file", "")
    project.run("deploy").expect(0)
    live.wait_until_quiet()
    project.run("deploy").expect(0)
    assert with_upload in live.releases()
    assert undeletable not in live.releases()
    assert live.read(f"{SITE}/releases/{with_upload}/public/uploads/photo.jpg") == "the only copy"

    project.configure({"hooks": [{"before": "prune", "run": f"chmod 0 {SITE}/.deployer/trees; false"}]})
    assert "Could not" in project.run("deploy").expect(0).stdout


def test_a_release_that_cannot_be_flushed_never_goes_live(live, project):
    """A stand-in for sync(1) plays the failing disk. tests/kernel cuts the power for real."""
    old = live.current()
    live.write("/usr/local/bin/sync", "#!/bin/sh\necho 'sync: Input/output error'; exit 1\n", mode=0o755)
    project.change()
    output = project.run("deploy").expect(1).output
    assert "Writing the release to the disk failed" in output and "Input/output error" in output
    assert live.releases() == [old] and live.get().release == old
