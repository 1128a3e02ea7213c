"""What a connection does once it is up."""

import contextlib
import os
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from deployer.agent.failure import Failure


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


def test_commands_share_one_login_and_carry_bytes_exactly(world):
    server = world.server(sshd=["RekeyLimit 1M"])
    data = random.Random(1).randbytes(3_000_000)
    with world.connect() as connection, ThreadPoolExecutor() as pool:
        channel = connection.open("cat; echo oops >&2; test -t 0 || exit 7")
        echoed = pool.submit(channel.makefile("rb").read)
        channel.sendall(memoryview(data))
        channel.shutdown_write()
        assert echoed.result(60) == data
        assert (channel.recv_stderr(9), channel.recv_exit_status()) == (b"oops\n", 7)
        assert connection.open("echo é").recv(9).decode() == "é\n"
    assert server.logins() == 1


def test_the_agent_is_forwarded_only_when_asked(world):
    agent = world.agent(world.key("forwarded"))
    server = world.server(ssh=[f"IdentityAgent {agent}"])
    world.host("trusted", server.port, f"IdentityAgent {agent}", "ForwardAgent yes")
    assert world.run("web", "echo ${SSH_AUTH_SOCK:-none}") == "none"
    assert world.public(world.dir / "forwarded") in world.run("trusted", "ssh-add -L")
    assert world.run("trusted", f"ssh-add -T {world.dir}/forwarded.pub && echo signed") == "signed"


def test_a_server_without_sessions(world):
    world.server(sshd=["MaxSessions 0"])
    with world.connect() as connection, pytest.raises(Failure) as caught:
        connection.open("true")
    assert "MaxSessions" in caught.value.fix


def test_a_silent_link_ends_every_wait(world, cable):
    world.host("web", cable.port, "ServerAliveInterval 1", "ServerAliveCountMax 3")
    with world.connect() as connection:
        channel = connection.open("cat")
        channel.settimeout(60)
        cable.silent = True
        assert channel.recv(1) == b""
        with pytest.raises(Failure, match="silent for 3 s"):
            connection.open("true")


@pytest.mark.parametrize("destination", ["web", "behind"])
def test_close_returns_on_a_silent_link_that_is_full(world, cable, destination):
    world.host("web", cable.port)
    world.host("behind", cable.server_port, "ProxyJump web")
    connection = world.connect(destination)
    channels = [connection.open("echo; cat") for _ in range(8)]
    assert [channel.recv(1) for channel in channels] == [b"\n"] * 8
    cable.silent = True
    room = []

    def writing_has_stalled():
        room.append(sum(channel.out_window_size for channel in channels))
        return room[-10:] == [room[-1]] * 10

    with ThreadPoolExecutor(9) as pool:
        writes = [pool.submit(channel.sendall, memoryview(bytes(4_000_000))) for channel in channels]
        world.wait_for(writing_has_stalled)
        pool.submit(connection.close).result(20)
        assert all(isinstance(write.exception(20), OSError | EOFError) for write in writes)


def test_importing_loads_no_heavy_library():
    code = "import sys, deployer.ssh.connection; print({'paramiko', 'fabric', 'cryptography'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_forwarded_agent_hides_keys_that_are_meant_for_other_hosts(world):
    free, restricted = world.key("free"), world.key("restricted")
    (world.dir / "others").write_text(f"other.example {world.public(world.key('other'))}\n")
    agent = world.agent(free)
    add = ["ssh-add", "-q", "-H", world.dir / "others", "-h", "other.example", restricted]
    subprocess.run(add, env={**os.environ, "SSH_AUTH_SOCK": str(agent)}, check=True)
    world.server(ssh=[f"IdentityAgent {agent}", "ForwardAgent yes"])
    theirs = subprocess.check_output(["ssh", "-F", world.config, "web", "ssh-add -L"], stdin=subprocess.DEVNULL)
    assert world.run("web", "ssh-add -L") == theirs.decode().strip() == f"{world.public(free)} free"


def test_half_a_gigabyte_starts_no_key_exchange(world):
    world.server()
    with world.connect() as connection:
        upload, short = connection.open("echo; cat"), connection.open("echo; read -r line")
        assert upload.recv(1) == short.recv(1) == b"\n"
        # Stands in for the bytes themselves. Paramiko would start a key exchange here, and then stall on a close.
        packetizer = upload.transport.packetizer
        assert packetizer._Packetizer__sent_bytes
        packetizer._Packetizer__sent_bytes += 2**29
        keys = upload.transport.H
        short.sendall(b"\n")
        assert short.recv_exit_status() == 0
        for _ in range(3):
            upload.sendall(b"x")
            assert upload.recv(1) == b"x"
        assert keys == upload.transport.H
