"""The power fails, and all that the kernel has not written to the disk is lost."""

from lab import CURRENT, wait_until

CHECKSUM = f"cd {CURRENT}; find . -type f -print0 | sort -z | xargs -0 cat | md5sum; readlink {CURRENT}"
# The kernel writes nothing unasked, so the result does not depend on how slowly the machine runs.
HOLD_WRITES = "sysctl vm.dirty_writeback_centisecs=0 vm.dirty_ratio=90 vm.dirty_background_ratio=80"


def test_the_live_release_outlasts_a_power_cut(machine, project):
    def cut_power_after(task, version):
        machine.run(HOLD_WRITES)
        release = project.run(task, "--json").expect(0).json["release"]
        wait_until(lambda: machine.run("pgrep -u deploy python", check=False).returncode, 300, "the agent to end")
        before = machine.run(CHECKSUM).stdout
        machine.reboot()
        assert machine.run(CHECKSUM).stdout == before
        page = machine.get()
        assert (page.status, page.version, page.release) == (200, version, release)
        assert machine.get("/notes").status == 200

    project.configure({"workers": {"mode": "none"}})
    cut_power_after("deploy", "v1")
    # This one starts from the spare copy that the cut has damaged.
    cut_power_after("deploy", project.change())
    cut_power_after("rollback", "v1")
