"""One systemd-nspawn container: its disks, its cgroup and its network namespace."""

import subprocess
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lab.images import Image
from lab.system import LabError, call, wait_until

# A private mount namespace shows nspawn a pure cgroup v2 tree, even where the machine's is hybrid.
BOOT = """
    name=$1 state=$2 lower=$3 cgroups=$4 hostname=$5 compiled=$6
    echo $$ >"$cgroups/$name/cgroup.procs"
    mount --bind "$cgroups" /sys/fs/cgroup
    mount -t tmpfs tmpfs /run/systemd
    mount -t overlay overlay -o "lowerdir=$lower,upperdir=$state/disk/upper,workdir=$state/disk/work" "$state/root"
    echo "$hostname" >"$state/root/etc/hostname"
    echo "127.0.0.1 localhost $hostname" >"$state/root/etc/hosts"
    if [ "$compiled" ]; then
        install -d -m 700 -o 1000 -g 1000 "$compiled" "$state/root/home/deploy/.cache" \
            "$state/root/home/deploy/.cache/artisan-deployer"
    fi
    exec systemd-nspawn -q -D "$state/root" -M "$name" --boot --register=no --keep-unit --console=passive \
        --link-journal=no --resolv-conf=off --timezone=off --network-namespace-path="/run/netns/$name" \
        --bind="$state/www:/var/www" ${compiled:+"--bind=$compiled:/home/deploy/.cache/artisan-deployer/agent"}
"""


@cache
def cgroups() -> Path:
    return Path(call("findmnt", "-n", "-t", "cgroup2", "-o", "TARGET").splitlines()[0])


@dataclass
class Container:
    name: str
    state: Path
    init_pid: int = 0
    launcher: subprocess.Popen[bytes] | None = None

    @property
    def www(self) -> Path:
        """The container's /var/www, as this machine sees it."""
        return self.state / "www"

    def create(self, bridge: str, address: str, in_memory: bool) -> None:
        for part in ("disk", "www", "root"):
            (self.state / part).mkdir(parents=True)
        if in_memory:
            for part in ("disk", "www"):
                call("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", self.state / part)
        for part in ("upper", "work"):
            (self.state / "disk" / part).mkdir()
        link = f"link add {self.name} master {bridge} up type veth peer name eth0 netns {self.name}"
        call("ip", "-batch", "-", stdin=f"netns add {self.name}\n{link}\n")
        inside = f"addr add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
        call("ip", "-n", self.name, "-batch", "-", stdin=inside)

    def start(self, image: Image, hostname: str) -> None:
        (cgroups() / self.name).mkdir()
        Path("/run/systemd").mkdir(exist_ok=True)
        # Light servers share the agent's compiled code, which each would otherwise make anew.
        shared = f"compiled-{image.laravel}-{zlib.crc32(__file__.encode()):x}"  # Another checkout has another agent.
        compiled = str(self.state.parent.with_name(shared)) if image.light else ""
        arguments = [self.name, str(self.state), image.layers, str(cgroups()), hostname, compiled]
        with (self.state / "boot.log").open("w") as log:
            self.launcher = subprocess.Popen(
                ["unshare", "--mount", "--propagation", "private", "sh", "-ec", BOOT, "-", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_for_init(self) -> None:
        self.init_pid = wait_until(self._find_init, what=f"systemd to start in {self.name}")

    def _find_init(self) -> int | None:
        if self.launcher is None or self.launcher.poll() is not None:
            raise LabError(f"{self.name} did not boot:\n{(self.state / 'boot.log').read_text()}")
        for scope in (cgroups() / self.name).glob("*/init.scope/cgroup.procs"):
            for pid in scope.read_text().split():
                with suppress(OSError):
                    is_init = "\t1\nNSpgid" in Path(f"/proc/{pid}/status").read_text()
                    if is_init and Path(f"/proc/{pid}/root/run/systemd/private").exists():
                        return int(pid)
        return None

    def argv(self, script: str, user: str) -> list[str]:
        """A command that runs a script inside, whatever state the container's network and sshd are in."""
        home = "/root" if user == "root" else f"/home/{user}"
        become = [] if user == "root" else ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        env = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "LANG=C.UTF-8", f"HOME={home}", f"USER={user}"]
        return self._enter(["env", "-i", *env, *become, "bash", "--norc", "-ec", script])

    def _enter(self, argv: list[str]) -> list[str]:
        return ["nsenter", "--all", f"--target={self.init_pid}", *argv]

    def kill(self) -> None:
        """Pull the plug. The disks stay."""
        group = cgroups() / self.name
        if group.exists():
            (group / "cgroup.kill").write_text("1")
            wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text(), what=f"{self.name} to stop")
            call("find", group, "-depth", "-type", "d", "-delete")
        if self.launcher:
            self.launcher.wait()

    def destroy(self) -> None:
        """Remove whatever exists of it, also after a start that got halfway."""
        self.kill()
        removal = f"link del {self.name}\nnetns del {self.name}\n"
        subprocess.run(["ip", "-force", "-batch", "-"], input=removal, text=True, capture_output=True)
        for part in ("disk", "www"):
            if (self.state / part).is_mount():
                call("umount", "--lazy", self.state / part)
        call("rm", "-rf", "--one-file-system", self.state)
