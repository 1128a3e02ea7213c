"""Logins of several steps. A Paramiko server stands in for sshd, which would need a PAM set-up and a real password."""

import logging
import socket
import threading

import paramiko
import pytest
from paramiko import AUTH_FAILED, AUTH_PARTIALLY_SUCCESSFUL, AUTH_SUCCESSFUL

logging.getLogger("stand-in").setLevel(logging.CRITICAL)  # its thread may outlast its test


class StandIn(paramiko.ServerInterface):
    """Wants its steps in order, as AuthenticationMethods does."""

    def __init__(self, world, steps, questions=()):
        self.steps, self.questions = list(steps), questions
        self.answers = []
        key, listener = world.key("host"), socket.create_server(("127.0.0.1", 0))
        world.host("web", listener.getsockname()[1], "KexAlgorithms curve25519-sha256@libssh.org")
        world.known_hosts.write_text(f"127.0.0.1 {world.public(key)}\n")

        def serve():
            with listener:
                self.transport = paramiko.Transport(listener.accept()[0])
            self.transport.set_log_channel("stand-in")
            self.transport.add_server_key(paramiko.PKey.from_path(key))
            self.transport.start_server(threading.Event(), self)

        threading.Thread(target=serve, daemon=True).start()

    def _take(self, method):
        if method != self.steps[0]:
            return AUTH_FAILED
        self.steps.pop(0)
        return AUTH_PARTIALLY_SUCCESSFUL if self.steps else AUTH_SUCCESSFUL

    def get_allowed_auths(self, username):
        return self.steps[0]

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        return True

    def check_auth_publickey(self, username, key):
        # ssh asks whether a key will do, and then signs: both are one step.
        if "publickey" in self.steps:
            self.key_result = self._take("publickey")
        return self.key_result

    def check_auth_password(self, username, password):
        return self._take("password")

    def check_auth_interactive(self, username, submethods):
        return paramiko.InteractiveQuery("", "", *self.questions)

    def check_auth_interactive_response(self, responses):
        self.answers.append(responses)
        return AUTH_FAILED if "" in responses else self._take("keyboard-interactive")


@pytest.mark.usefixtures("each_transport")
def test_a_second_step_without_a_question_needs_no_terminal(world):
    server = StandIn(world, ["publickey", "keyboard-interactive"])
    world.connect().close()
    assert server.steps == []


@pytest.mark.usefixtures("each_transport")
def test_a_question_gets_no_answer_without_a_terminal(world, monkeypatch):
    monkeypatch.setattr("os.isatty", lambda _: False)
    server = StandIn(world, ["publickey", "keyboard-interactive"], ["Code: "])
    failure = world.refusal()
    assert "cannot log in" in failure.message and "Code:" in failure.message + failure.detail
    assert server.answers == []


@pytest.mark.parametrize("first", ["password", "keyboard-interactive"])
def test_a_key_after_a_password(world, terminal, first):
    server = StandIn(world, [first, "publickey"], ["Password: "])
    terminal.run("login(); print('Logged in')")
    terminal.expect("assword: ")
    terminal.type("words\n")
    terminal.expect("Logged in")
    assert server.steps == []


def test_ctrl_c_sends_no_empty_answers_that_could_lock_the_account(world, terminal):
    server = StandIn(world, ["publickey", "keyboard-interactive"], ["Code: "])
    terminal.run("import signal; signal.signal(signal.SIGINT, lambda *_: None); login()")  # as a deploy does
    terminal.expect("Code: ")
    terminal.type("\x03")
    terminal.expect("Failure web: cannot log in")
    assert server.answers == []
