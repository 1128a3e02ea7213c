"""Real sshd processes on loopback ports, and a client set-up that ignores the developer's own."""

import getpass
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import termios
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from deployer.protocol.failure import Failure
from deployer.transport import environment
from deployer.transport.connect import open_stream

USER = getpass.getuser()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true within 60 s"
        time.sleep(0.01)


class Sshd:
    def __init__(self, world, name, lines, host_keys, address):
        program = shutil.which("sshd", path=f"/usr/sbin:/usr/local/sbin:{os.environ['PATH']}")
        if not program:
            pytest.fail("These tests need sshd: apt install openssh-server", pytrace=False)
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self.host_keys = host_keys or [world.key(f"{name}_host")]
        self._log, config = world.dir / f"{name}.log", world.dir / f"{name}.conf"
        for _ in range(5):  # another test may take the port first
            self.port = world.free_port()
            self._log.write_text("")
            settings = [
                *lines,
                f"ListenAddress {address}:{self.port}",
                *(f"HostKey {key}" for key in self.host_keys),
                f"AuthorizedKeysFile {world.dir}/authorized_keys",
                f"SetEnv HOME={world.dir}",  # keeps the account's shell start-up files out
                "StrictModes no\nPidFile none\nLogLevel VERBOSE\nPermitUserRC no",
                "PasswordAuthentication no\nKbdInteractiveAuthentication no",
            ]
            config.write_text("\n".join(settings) + "\n")
            self.process = world.start(program, "-D", "-f", config, "-E", self._log)
            wait_for(lambda: "Server listening" in self.log() or self.process.poll() is not None)
            if self.process.poll() is None:
                return
        pytest.fail(f"sshd did not start: {self.log()}")

    def log(self):
        return self._log.read_text()

    def logins(self):
        return len(re.findall(r"^Accepted \S+ for ", self.log(), re.MULTILINE))

    def line(self, name=None, key=None):
        """A known_hosts line for this server."""
        return f"{name or f'[127.0.0.1]:{self.port}'} {World.public(key or self.host_keys[0])}\n"


class World:
    user = USER
    wait_for = staticmethod(wait_for)

    def __init__(self, directory):
        self.dir = directory
        self.processes = []
        self.config = directory / "config"
        self.known_hosts = directory / "known_hosts"
        self.known_hosts.touch()
        self.identity = self.key("identity")
        self.authorize(self.identity)
        self.transport = "auto"
        self._blocks = ""

    def start(self, *command, **options):
        self.processes.append(subprocess.Popen(command, **{"stdin": subprocess.DEVNULL, **options}))
        return self.processes[-1]

    @staticmethod
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    @staticmethod
    def keygen(*arguments):
        return subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True, text=True).stdout

    @staticmethod
    def public(key):
        return " ".join(Path(f"{key}.pub").read_text().split()[:2])

    def key(self, name, kind="ed25519", passphrase="", flags=()):
        size = ["-b", "2048"] if kind == "rsa" else []
        self.keygen("-t", kind, *size, "-a", "1", "-N", passphrase, "-C", name, "-f", self.dir / name, *flags)
        return self.dir / name

    def certify(self, key, authority, *flags):
        self.keygen("-s", authority, "-I", "test", *flags, f"{key}.pub")
        return Path(f"{key}-cert.pub")

    def authorize(self, key):
        with (self.dir / "authorized_keys").open("a") as file:
            file.write(self.public(key) + "\n")

    def agent(self, *keys, name="agent"):
        path = self.dir / name
        self.start("ssh-agent", "-D", "-a", path, stdout=subprocess.DEVNULL)
        env = {**os.environ, "SSH_AUTH_SOCK": str(path)}
        wait_for(lambda: subprocess.run(["ssh-add", "-q", *keys], env=env, capture_output=True).returncode == 0)
        return path

    def server(self, name="web", *, sshd=(), ssh=(), host_keys=None, known=True, identity=True, address="127.0.0.1"):
        """Start an sshd, and give it a Host block in the client's config."""
        server = Sshd(self, name, sshd, host_keys, address)
        if known:
            self.known_hosts.write_text(self.known_hosts.read_text() + server.line())
        self.host(name, server.port, *ssh, identity=identity)
        return server

    def host(self, name, port, *lines, identity=True):
        key = self.identity if identity is True else identity or self.dir / "no_key"
        self._blocks += "\n".join(
            [f"Host {name}", *lines, "HostName 127.0.0.1", f"Port {port}", f"IdentityFile {key}\n"]
        )
        common = f"Host *\nUserKnownHostsFile {self.known_hosts}\nGlobalKnownHostsFile /dev/null\n"
        common += "KexAlgorithms curve25519-sha256\n"  # far less CPU time than the default
        self.config.write_text(self._blocks + common)

    def connect(self, destination="web", command="echo; cat", timeout=60):
        stream = open_stream(destination, command, config=self.config, timeout=timeout, choice=self.transport)
        stream.settimeout(60)
        return stream

    @staticmethod
    def read_all(stream):
        return b"".join(iter(lambda: stream.recv(65536), b""))

    def hide_ssh(self, monkeypatch):
        monkeypatch.setenv("PATH", str(self.dir))

    def run(self, destination="web", command="echo $SSH_CONNECTION"):
        with closing(self.connect(destination, command)) as stream:
            return self.read_all(stream).decode().strip()

    def reaches(self, server, destination="web"):
        """Whether a command runs on that very server, after one more login in its log."""
        before = server.logins()
        return self.run(destination).split()[-1] == str(server.port) and server.logins() == before + 1

    def refusal(self, destination="web", timeout=60):
        with pytest.raises(Failure) as caught:
            self.connect(destination, timeout=timeout).close()
        assert destination in caught.value.message
        assert caught.value.fix
        return caught.value

    def openssh_works(self, destination="web"):
        command = ["ssh", "-F", self.config, "-oBatchMode=yes", "-oUpdateHostKeys=no", destination, "true"]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60).returncode == 0


@pytest.fixture
def world(tmp_path_factory, monkeypatch):
    for name in ("SSH_AUTH_SOCK", environment.KEY, environment.PASSPHRASE, environment.KNOWN_HOSTS):
        monkeypatch.delenv(name, raising=False)
    world = World(tmp_path_factory.mktemp("ssh"))  # short, to fit a socket's path
    yield world
    for process in world.processes:
        process.kill()
        process.wait()


@pytest.fixture(params=["openssh", "fabric"])
def each_transport(request, world):
    world.transport = request.param


START = """
import fcntl, pathlib, sys, termios
from concurrent.futures import ThreadPoolExecutor
from deployer.protocol.failure import Failure
from deployer.transport.connect import interactive, open_stream
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
sys.excepthook = lambda kind, error, _: print(kind.__name__, error)
how = {"config": pathlib.Path(sys.argv[1]), "timeout": 60, "choice": sys.argv[2]}
def login(host="web", command="echo; cat"):
    return open_stream(host, command, **how)
"""


class Terminal:
    def __init__(self, world):
        self.world = world
        self.keyboard, self.device = os.openpty()
        termios.tcsetwinsize(self.device, (33, 111))
        self.modes = termios.tcgetattr(self.device)
        self.screen = b""

    def run(self, code):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        env = {**os.environ, "TERM": "xterm-256color"}
        command = [sys.executable, "-c", START + code, self.world.config, self.world.transport]
        self.process = self.world.start(*command, **streams, env=env, start_new_session=True)

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text.encode() not in self.screen:
            assert time.monotonic() < deadline, self.screen
            wait_for(lambda: self.process.poll() is not None or self._has_output())
            assert self._has_output(), self.screen
            self.screen += os.read(self.keyboard, 65536)

    def _has_output(self):
        return bool(select.select([self.keyboard], [], [], 0)[0])

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def is_restored(self):
        return termios.tcgetattr(self.keyboard) == self.modes


@pytest.fixture
def terminal(world):
    terminal = Terminal(world)
    yield terminal
    with suppress(ProcessLookupError):  # After a failure, its ssh would keep the session going.
        os.killpg(terminal.process.pid, signal.SIGKILL)
    os.close(terminal.keyboard)
    os.close(terminal.device)
