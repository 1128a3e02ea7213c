"""Ways to reach a host."""

import os
import re
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.usefixtures("each_transport")

RELAY = """
import os, socket, sys, threading
peer = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def upward():
    while data := os.read(0, 65536):
        peer.sendall(data)
    peer.shutdown(socket.SHUT_RDWR)
threading.Thread(target=upward, daemon=True).start()
while data := peer.recv(65536):
    os.write(1, data)
"""


@pytest.mark.parametrize("form", ["{user}@127.0.0.1:{port}", "ssh://{user}@127.0.0.1:{port}", "[127.0.0.1]:{port}"])
@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # Both transports share this reading.
def test_a_destination_carries_its_user_and_port(world, form):
    server = world.server()
    world.host("127.0.0.1", world.free_port())
    assert world.reaches(server, form.format(user=world.user, port=server.port))


def test_include_match_and_tokens(world):
    server = world.server(identity=None)
    world.identity.rename(world.dir / f"key of {world.user} at web")
    included = world.dir / "included"
    included.write_text(f'Match originalhost web exec "true"\nIdentityFile "{world.dir}/key of %r at %n"\n')
    world.config.write_text(f"Include {included}\n{world.config.read_text()}Match final all\nBatchMode yes\n")
    assert world.reaches(server)


@pytest.mark.parametrize(("second", "last"), [([], "first,second"), (["ProxyJump first"], "second")])
def test_two_jumps_in_order_with_one_login_each(world, second, last):
    web = world.server(ssh=[f"ProxyJump {last}"])
    inner = world.server("second", sshd=[f"PermitOpen 127.0.0.1:{web.port}"], ssh=second)
    outer = world.server("first", sshd=[f"PermitOpen 127.0.0.1:{inner.port}"])
    assert world.reaches(web)
    assert (outer.logins(), inner.logins()) == (1, 1)


def test_proxyjump_none(world):
    assert world.reaches(world.server(ssh=["ProxyJump none"]))


@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # Both transports share this reading.
def test_jumps_in_a_circle(world):
    world.host("web", world.free_port(), "ProxyJump other")
    world.host("other", world.free_port(), "ProxyJump web")
    assert "circle" in world.refusal().message


def test_proxycommand_gets_a_shell_and_its_tokens(world):
    (world.dir / "relay.py").write_text(RELAY)
    server = world.server(ssh=[f"ProxyCommand {sys.executable} {world.dir}/relay.py %h $((%p + 0))"])
    assert world.reaches(server)


def test_proxycommand_through_ssh(world):
    jump = world.server("jump")
    assert world.reaches(world.server(ssh=[f"ProxyCommand ssh -F {world.config} -W %h:%p jump"]))
    assert jump.logins() == 1


def test_a_failing_proxycommand_is_quoted(world, capfd):
    world.host("web", world.free_port(), "ProxyCommand sh -c 'echo token expired >&2'")
    failure = world.refusal()
    assert "token expired" in failure.detail
    assert capfd.readouterr() == ("", "")


def test_a_closed_port(world):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        world.host("web", unused.getsockname()[1])
        assert re.search("Connection refused|Unable to connect", world.refusal().message)


def test_a_port_that_says_nothing(world):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        world.host("web", listener.getsockname()[1])
        assert re.search("timed out|banner", world.refusal(timeout=0.3).message)


def test_a_server_that_hangs_up_is_tried_three_times(world, caplog, capfd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        world.host("web", listener.getsockname()[1])
        server = threading.Thread(target=lambda: [listener.accept()[0].close() for _ in range(3)], daemon=True)
        server.start()
        assert "hung up without an SSH greeting" in world.refusal().message
        server.join(60)
        assert not server.is_alive()
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")


def test_the_configs_algorithms_are_kept_to(world):
    server = world.server(sshd=["LogLevel DEBUG"], ssh=["Ciphers aes256-ctr", "KexAlgorithms ecdh-sha2-nistp384"])
    assert world.reaches(server)
    assert "cipher: aes256-ctr" in server.log()
    assert "algorithm: ecdh-sha2-nistp384" in server.log()


@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # Both transports share this reading.
def test_a_broken_config_names_its_line(world):
    world.config.write_text("Host web\nHostNmae x\n")
    assert "line 2" in world.refusal().message


@pytest.mark.parametrize("jumps", ['"jump"', "${WHO}@jump # the bastion"])
@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # Both transports share this reading.
def test_proxyjump_as_ssh_reads_it(world, monkeypatch, jumps):
    monkeypatch.setenv("WHO", world.user)
    jump, web = world.server("jump"), world.server(ssh=[f"ProxyJump {jumps}"])
    assert world.openssh_works()
    assert world.reaches(web)
    assert jump.logins() == 2


def test_a_match_exec_that_leaves_a_process_behind(world):
    server, flag = world.server(), world.dir / "flag"
    os.mkfifo(flag)
    with open(flag, "r+b", buffering=0):  # the process lasts until this closes
        world.config.write_text(f'Match exec "exec 3<{flag}; cat <&3 &"\n{world.config.read_text()}')
        world.connect(timeout=10).close()
    assert server.logins() == 1


@pytest.mark.parametrize("each_transport", ["fabric"], indirect=True)  # Both transports share this reading.
def test_a_config_saved_on_windows(world):
    server = world.server()
    world.config.write_text(text := world.config.read_text(), newline="\r\n")
    assert world.reaches(server)
    world.config.write_text(text, "utf-8-sig")
    assert not world.openssh_works()
    assert "byte order mark" in world.refusal().fix


def test_many_hosts_share_one_login_to_their_jump_host(world):
    jump, web = world.server("jump"), world.server(sshd=["MaxStartups 10"])
    world.host("node*", web.port, "ProxyJump jump")
    with ThreadPoolExecutor(14) as pool:
        last, *others = pool.map(world.connect, [f"node{n}" for n in range(14)])
    for stream in others:
        stream.close()
    assert last.recv(1) == b"\n"
    last.sendall(b"x")
    assert last.recv(1) == b"x"
    assert (jump.logins(), web.logins()) == (1, 14)
    last.close()
    world.wait_for(lambda: re.search("Connection closed|reset|Disconnected", jump.log()))
    assert world.reaches(web, "node0")
    assert jump.logins() == 2


def test_a_jump_host_that_forbids_forwarding(world):
    world.server("jump", sshd=["AllowTcpForwarding no"])
    world.server(ssh=["ProxyJump jump"])
    assert "AllowTcpForwarding" in world.refusal().fix


def test_no_algorithm_in_common(world):
    world.server(sshd=["Ciphers aes256-ctr"], ssh=["Ciphers aes128-ctr"])
    assert "cipher" in world.refusal().message
