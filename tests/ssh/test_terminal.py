"""Questions and interactive sessions, in a client that runs on a real pseudo-terminal."""

import os
import select
import sys
import termios
import time

import pytest

START = """
import fcntl, pathlib, sys, termios
from concurrent.futures import ThreadPoolExecutor
from deployer.agent.failure import Failure
from deployer.ssh.connection import connect
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
sys.excepthook = lambda kind, error, _: print(kind.__name__, error)
def login(_=None):
    return connect("web", config=pathlib.Path(sys.argv[1]), timeout=60)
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
        command = [sys.executable, "-c", START + code, self.world.config]
        self.process = self.world.start(*command, **streams, env=env, start_new_session=True)

    def expect(self, text):
        while text.encode() not in self.screen:
            assert select.select([self.keyboard], [], [], 60)[0], self.screen
            self.screen += os.read(self.keyboard, 65536)

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def is_restored(self):
        return termios.tcgetattr(self.keyboard) == self.modes


@pytest.fixture
def terminal(world):
    terminal = Terminal(world)
    yield terminal
    os.close(terminal.keyboard)
    os.close(terminal.device)


def test_a_passphrase_is_asked_once_for_all_hosts_and_only_for_a_key_that_fits(world, terminal):
    key, unfit = world.key("locked", passphrase="sésame"), world.key("unfit", passphrase="other")
    world.authorize(key)
    server = world.server(identity=key, ssh=[f"IdentityFile {unfit}"])
    terminal.run("print(len(list(ThreadPoolExecutor().map(login, range(4)))), 'logins')")
    terminal.expect(f"Passphrase for {key}: ")
    terminal.type("sésame\n")
    terminal.expect("4 logins\r\n")
    assert terminal.screen.decode() == f"Passphrase for {key}: \r\n4 logins\r\n"
    assert server.logins() == 4
    assert terminal.is_restored()


def test_a_password_is_asked_for_and_sent(world, terminal):
    server = world.server(sshd=["PasswordAuthentication yes"], ssh=["User no-such-user", "NumberOfPasswordPrompts 1"])
    terminal.run("login()")
    terminal.expect("Password for no-such-user on web: ")
    terminal.type("words\n")
    terminal.expect("Failure web: cannot log in")
    world.wait_for(lambda: "Failed password for invalid user no-such-user" in server.log())


def test_the_servers_own_question_is_asked_and_answered(world, terminal):
    sshd = ["UsePAM yes", "KbdInteractiveAuthentication yes"]
    server = world.server(sshd=sshd, ssh=["User no-such-user", "NumberOfPasswordPrompts 1"])
    terminal.run("login()")
    terminal.expect("(web) Password: ")
    terminal.type("words\n")
    terminal.expect("Failure web: cannot log in")
    world.wait_for(lambda: "Failed keyboard-interactive/pam for invalid user no-such-user" in server.log())


def test_ctrl_c_at_a_question_gives_the_terminal_back(world, terminal):
    key = world.key("locked", passphrase="words")
    world.authorize(key)
    world.server(identity=key)
    terminal.run("ThreadPoolExecutor().submit(login).result()")
    terminal.expect("Passphrase for")
    terminal.type("\x03")
    terminal.expect("KeyboardInterrupt")
    terminal.process.wait(30)
    assert terminal.is_restored()


def test_an_interactive_session(world, terminal):
    server = world.server()
    script = (
        'echo "$TERM $(stty size)"; read -r line; echo "got $line";'
        'until [ "$(stty size)" = "40 90" ]; do sleep 0.05; done;'
        "trap 'exit 9' INT; echo resized; while :; do sleep 0.05; done"
    )
    terminal.run(f"print('status', login().interactive({script!r}))")
    terminal.expect("xterm-256color 33 111")
    terminal.type("é✓\r")
    terminal.expect("got é✓")
    for columns in range(300, 89, -1):  # a window being dragged
        termios.tcsetwinsize(terminal.device, (40, columns))
        time.sleep(0.0002)
    terminal.expect("resized")
    terminal.type("\x03")
    terminal.expect("status 9")
    assert terminal.is_restored()
    assert server.logins() == 1


def test_a_server_that_gives_no_terminal(world, terminal):
    world.server(sshd=["PermitTTY no"])
    terminal.run("login().interactive('true')")
    terminal.expect("Failure web: the server refused a terminal")
    assert terminal.is_restored()
