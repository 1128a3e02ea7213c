"""A lab: a private network and the servers on it. Many can run side by side."""

import fcntl
import os
import subprocess
from pathlib import Path
from typing import IO, Self

from lab import images
from lab.container import Container
from lab.server import Server
from lab.system import LabError, call
from lab.virtual_machine import VirtualMachine

STATE = Path("/var/lib/artisan-deployer-lab")
MAX_LABS = 200
MAX_SERVERS = 32


class Lab:
    """Use it as a context manager. Disks are in memory unless `in_memory` is off, as a benchmark wants."""

    def __init__(self, laravel: int | None = None, in_memory: bool = True, light: bool = False) -> None:
        self.image = images.image(laravel or images.chosen_laravel(), light)
        self.in_memory = in_memory
        self.servers: list[Server] = []
        self.number, self._claim = _claim_number()
        self.bridge = f"adlab{self.number}"
        self.gateway = f"198.19.{self.number}.1"
        (STATE / self.bridge).mkdir()
        # A fixed MAC address, or the bridge would change its own as servers join.
        commands = f"link add {self.bridge} address 02:ad:00:00:00:{self.number:02x} up type bridge\n"
        call("ip", "-batch", "-", stdin=f"{commands}addr add {self.gateway}/24 dev {self.bridge}\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def address(self, index: int) -> str:
        """The address of web1, web2, ... in a range that is reserved for tests."""
        return f"198.19.{self.number}.{index + 1}"

    def boot(self, hostname: str | None = None, own_kernel: bool = False) -> Server:
        """Add one server."""
        server = self._start(hostname, VirtualMachine if own_kernel else Container)
        server.wait_for_boot()
        return server

    def fleet(self, count: int) -> list[Server]:
        """The first `count` servers, booting the missing ones together."""
        for server in [self._start(None) for _ in range(count - len(self.servers))]:
            server.wait_for_boot()
        return self.servers[:count]

    def close(self) -> None:
        if not self._claim.closed:
            _remove(self.number)
            for server in self.servers:
                server.container.kill()
            self._claim.close()

    def _start(self, hostname: str | None, kind: type[Container] = Container) -> Server:
        index = len(self.servers) + 1
        if index > MAX_SERVERS:
            raise LabError(f"A lab holds at most {MAX_SERVERS} servers")
        name = f"{self.bridge}-{index}"
        container = kind(name, STATE / self.bridge / name)
        container.create(self.bridge, self.address(index), self.in_memory)
        server = Server(f"web{index}", self.address(index), container, self.image, hostname)
        self.servers.append(server)
        server.create_site()
        container.start(self.image, server.hostname)
        return server


def reclaim() -> None:
    """Remove the labs whose owners have died."""
    for directory in STATE.glob("adlab*"):
        number = int(directory.name.removeprefix("adlab"))
        if claim := _try_claim(number):
            with claim:
                _remove(number)


def _claim_number() -> tuple[int, IO[str]]:
    STATE.mkdir(parents=True, exist_ok=True)
    reclaim()
    for number in range(1, MAX_LABS + 1):
        if claim := _try_claim(number):
            _remove(number)
            return number, claim
    raise LabError(f"All {MAX_LABS} lab networks are in use")


def _try_claim(number: int) -> IO[str] | None:
    file = (STATE / f"{number}.lock").open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def _remove(number: int) -> None:
    directory = STATE / f"adlab{number}"
    if directory.exists():
        for name in os.listdir(directory):
            Container(name, directory / name).destroy()
        subprocess.run(["ip", "link", "del", directory.name], capture_output=True)
        directory.rmdir()
