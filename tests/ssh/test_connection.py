"""What a stream does once it is up."""

import contextlib
import os
import random
import re
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deployer.protocol.failure import Failure


class Cable:
    """A relay to a port that can go silent, as a network does: nothing is passed on, and nothing is closed."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.silent = False
        self.ends = []
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def _accept(self, port):
        self.ends = [self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
        threading.Thread(target=self._carry, args=self.ends[::-1], daemon=True).start()
        self._carry(*self.ends)

    def _carry(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not self.silent:
                target.sendall(data)

    def close(self):
        for end in (self.listener, *self.ends):
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def cable(world):
    server = world.server("direct")
    with contextlib.closing(Cable(server.port)) as cable:
        world.known_hosts.write_text(server.line("127.0.0.1"))
        cable.server_port = server.port
        yield cable


@pytest.fixture
def master(world):
    """The config lines for a ControlMaster, which is ended afterwards."""
    path = world.dir / "master"
    yield ["ControlMaster auto", f"ControlPath {path}", "ControlPersist 600"]
    subprocess.run(["ssh", "-F", "none", "-S", path, "-O", "exit", "web"], capture_output=True)


@pytest.mark.usefixtures("each_transport")
def test_a_stream_carries_bytes_exactly_whatever_the_config_does_for_a_keyboard(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ssh = ["RemoteCommand tmux", "RequestTTY force", "StdinNull yes", "SessionType none", "EscapeChar ~"]
        ssh += [f"LocalForward 127.0.0.1:{taken.getsockname()[1]} 127.0.0.1:1", "ExitOnForwardFailure yes"]
        ssh += ["ForkAfterAuthentication yes", "PermitLocalCommand yes", "LocalCommand echo noise"]
        server = world.server(sshd=["RekeyLimit 1M"], ssh=ssh)
        data = b"\n~." + random.Random(1).randbytes(3_000_000)
        stream = world.connect("web", f"printf é; head -c {len(data)}; echo oops >&2; test -t 0 || exit 7")
    with contextlib.closing(stream), ThreadPoolExecutor() as pool:
        echoed = pool.submit(world.read_all, stream)
        stream.sendall(data)
        assert echoed.result(60) == "é".encode() + data
        world.wait_for(lambda: stream.exit_status() == 7)
        assert stream.complaints().strip() == "oops"
    assert server.logins() == 1


def test_the_agent_is_forwarded_only_when_asked(world):
    agent = world.agent(world.key("forwarded"))
    server = world.server(ssh=[f"IdentityAgent {agent}"])
    world.host("trusted", server.port, f"IdentityAgent {agent}", "ForwardAgent yes")
    assert world.run("web", "echo ${SSH_AUTH_SOCK:-none}") == "none"
    assert world.public(world.dir / "forwarded") in world.run("trusted", "ssh-add -L")


def test_fabric_names_a_server_without_sessions(world):
    world.transport = "fabric"
    world.server(sshd=["MaxSessions 0"])
    with pytest.raises(Failure, match="web: cannot start a command"):
        world.connect()


def test_a_master_is_started_and_reused_and_keeps_nobody_waiting(world, master):
    server = world.server(ssh=[*master, "ProxyJump jump"])
    jump = world.server("jump")
    assert [world.run("web", "echo up") for _ in range(3)] == ["up"] * 3
    assert (jump.logins(), server.logins()) == (1, 1)


def test_a_master_does_not_get_round_pinned_keys(world, master, monkeypatch):
    server = world.server(ssh=master)
    assert world.reaches(server)
    monkeypatch.setenv("DEPLOYER_KNOWN_HOSTS", server.line(key=world.identity))
    assert "has changed" in world.refusal().message


def test_a_master_whose_link_is_dead_is_named(world, cable, master):
    world.host("web", cable.port, *master)
    assert world.run("web", "echo up") == "up"
    cable.silent = True
    assert "ControlMaster" in world.refusal(timeout=0.5).fix


@pytest.mark.parametrize("way", ["openssh", "master", "fabric"])
def test_ctrl_c_leaves_the_link_up_and_a_kill_ends_it(world, terminal, master, way):
    world.transport = "fabric" if way == "fabric" else "openssh"
    world.server("jump")
    server = world.server(ssh=master if way == "master" else [f"ProxyCommand ssh -F {world.config} -W %h:%p jump"])
    os.mkfifo(hold := world.dir / "hold")
    with open(hold, "r+b", buffering=0):  # The command outlasts its input, as the agent does.
        terminal.run(
            f"import signal, time; stream = login('web', 'echo; head -c 5; cat {hold}'); stream.recv(1);"
            "heard = []; signal.signal(signal.SIGINT, lambda *_: heard.append(1)); print('ready')\n"
            "while not heard: time.sleep(0.01)\n"
            "stream.sendall(b'alive'); print(stream.recv(5)); input()"
        )
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect("b'alive'")

        def carriers():
            return re.findall(f"(?m)^ssh .*{world.config}", subprocess.check_output(["ps", "-Awwo", "args"], text=True))

        assert carriers()
        terminal.process.send_signal(signal.SIGKILL)
        world.wait_for(lambda: not carriers())
    assert server.logins() == 1


@pytest.mark.usefixtures("each_transport")
@pytest.mark.parametrize("destination", ["web", "behind"])
def test_close_ends_every_wait_on_a_silent_link(world, cable, destination):
    world.host("web", cable.port)
    world.host("behind", cable.server_port, "ProxyJump web")
    stream = world.connect(destination)
    assert stream.recv(1) == b"\n"
    cable.silent = True
    written, seen = [], []

    def fill():
        while True:
            written.append(stream.sendall(bytes(65536)))

    def writing_has_stalled():
        seen.append(len(written))
        return written and seen[-10:] == [seen[-1]] * 10

    with ThreadPoolExecutor() as pool:
        write, read = pool.submit(fill), pool.submit(stream.recv, 1)
        world.wait_for(writing_has_stalled)
        pool.submit(stream.close).result(20)
        assert isinstance(write.exception(20), OSError | EOFError)
        assert read.result(20) == b""
