"""A server with a kernel of its own, for what containers share: memory, the clock and the page cache."""

import lzma
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lab import images
from lab.container import Container, cgroups
from lab.images import Image
from lab.system import LabError, call, wait_until

MEMORY_MB = 640
BOOT_SECONDS = 300
_KERNEL_PACKAGES = "linux-image-cloud-amd64,busybox-static"
# The kernel has NVMe and ext4 built in, so these are all that it needs in place of an initramfs.
_MODULES = ("failover", "net_failover", "virtio_net")
_NETWORK_UNIT = """\
[Unit]
Before=network.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -ec 'for module in {modules}; do /opt/lab/busybox insmod /opt/lab/$$module.ko; done'
ExecStart=ip addr add {address}/24 dev eth0
ExecStart=ip link set eth0 up
"""
_FORMAT = """
    mount -t overlay overlay -o "lowerdir=$1/seed:$2" "$1/root"
    mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$1/root" "$1/disk.raw" 4G
"""


@dataclass
class VirtualMachine(Container):
    """Emulated in software, so it needs no KVM, and is about ten times slower than a container."""

    address: str = ""
    key: Path = Path()

    @property
    def www(self) -> Path:
        """What the machine's /var/www starts with."""
        return self.state / "seed/var/www"

    def create(self, bridge: str, address: str, in_memory: bool) -> None:
        if platform.machine() != "x86_64" or not shutil.which("qemu-system-x86_64"):
            raise LabError("A server with its own kernel needs an x86-64 machine with qemu-system-x86_64.")
        self.address = address
        for part in (self.www, self.state / "root"):
            part.mkdir(parents=True)
        call("ip", "-batch", "-", stdin=f"tuntap add {self.name} mode tap\nlink set {self.name} master {bridge} up\n")

    def start(self, image: Image, hostname: str) -> None:
        self.key, disk = image.exports / "id_ed25519", self.state / "disk.raw"
        if not disk.exists():
            self._seed(hostname)
            call("unshare", "--mount", "sh", "-ec", _FORMAT, "-", self.state, image.layers)
        mac = "02:ad:00:01:{2:02x}:{3:02x}".format(*map(int, self.address.split(".")))
        qemu = [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", str(MEMORY_MB), "-nodefaults", "-display", "none"),
            *("-kernel", str(next(_kernel().glob("boot/vmlinuz-*"))), "-serial", "stdio"),
            *("-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off"),
            *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=1"),
            *("-netdev", f"tap,id=lab,ifname={self.name},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=lab,mac={mac},romfile=", "-device", "virtio-rng-pci"),
        ]
        (cgroups() / self.name).mkdir()
        with (self.state / "boot.log").open("w") as log:
            self.launcher = subprocess.Popen(
                ["sh", "-ec", 'echo $$ >"$0"; exec "$@"', str(cgroups() / self.name / "cgroup.procs"), *qemu],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _seed(self, hostname: str) -> None:
        units, tools = self.state / "seed/etc/systemd/system", self.state / "seed/opt/lab"
        for directory in (units / "multi-user.target.wants", tools):
            directory.mkdir(parents=True)
        shutil.copy(next(_kernel().glob("**/bin/busybox")), tools)
        for module in _MODULES:
            packed = next(_kernel().glob(f"usr/lib/modules/*/kernel/**/{module}.ko.xz"))
            (tools / f"{module}.ko").write_bytes(lzma.decompress(packed.read_bytes()))
        network = _NETWORK_UNIT.format(modules=" ".join(_MODULES), address=self.address)
        (units / "lab-network.service").write_text(network)
        (units / "multi-user.target.wants/lab-network.service").symlink_to("../lab-network.service")
        (self.state / "seed/etc/hostname").write_text(f"{hostname}\n")
        (self.state / "seed/etc/hosts").write_text(f"127.0.0.1 localhost {hostname}\n")

    def wait_for_init(self) -> None:
        def answers() -> bool:
            if self.launcher is None or self.launcher.poll() is not None:
                raise LabError(f"{self.name} did not boot:\n{(self.state / 'boot.log').read_text()}")
            return subprocess.run(self.argv("true", "root"), input=b"", capture_output=True).returncode == 0

        wait_until(answers, BOOT_SECONDS, f"sshd to start in {self.name}")

    def _enter(self, argv: list[str]) -> list[str]:
        settings = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "ConnectTimeout=60"]
        settings += ["ControlMaster=auto", f"ControlPath={self.state}/ssh", "ControlPersist=60", "BatchMode=yes"]
        options = [f"-o{setting}" for setting in settings]
        return ["ssh", "-F", "none", "-i", str(self.key), *options, f"root@{self.address}", shlex.join(argv)]

    def kill(self) -> None:
        """Pull the plug: what the kernel has not written to the disk is gone."""
        super().kill()
        subprocess.run(["ssh", "-S", self.state / "ssh", "-O", "exit", self.name], capture_output=True)


def _kernel() -> Path:
    def unpack(target: Path) -> None:
        stale_is_fine = '--aptopt=Acquire::Check-Valid-Until "false"'
        call("mmdebstrap", "--variant=extract", stale_is_fine, f"--include={_KERNEL_PACKAGES}", "trixie", target)

    return images.cached("kernel", [_KERNEL_PACKAGES.encode()], unpack)
