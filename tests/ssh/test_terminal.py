"""Questions and interactive sessions, in a client that runs on a real pseudo-terminal."""

import os
import termios

import pytest


def test_a_password_is_asked_for_and_sent(world, terminal):
    server = world.server(sshd=["PasswordAuthentication yes"], ssh=["User no-such-user", "NumberOfPasswordPrompts 1"])
    terminal.run("login()")
    terminal.expect("no-such-user@127.0.0.1's password: ")
    terminal.type("words\n")
    terminal.expect("Failure web: cannot log in")
    world.wait_for(lambda: "Failed password for invalid user no-such-user" in server.log())


@pytest.mark.usefixtures("each_transport")
def test_an_interactive_session(world, terminal):
    server = world.server(ssh=["RemoteCommand tmux", "RequestTTY no"])
    # OpenSSH may overlook a resize that comes just before it waits, until output wakes it: hence the dots.
    script = (
        'echo "$TERM $(stty size)"; read -r line; echo "got $line";'
        'until [ "$(stty size)" = "40 90" ]; do printf .; sleep 0.05; done;'
        "trap 'exit 9' INT; echo resized; while :; do sleep 0.05; done"
    )
    terminal.run(f"print('status', interactive('web', {script!r}, **how))")
    terminal.expect("xterm-256color 33 111")
    terminal.type("é✓\r")
    terminal.expect("got é✓")
    for columns in range(300, 89, -1):  # a window being dragged
        termios.tcsetwinsize(terminal.device, (40, columns))
    terminal.expect("resized")
    terminal.type("\x03")
    terminal.expect("status 9")
    assert terminal.is_restored()
    assert server.logins() == 1


@pytest.mark.usefixtures("each_transport")
def test_a_server_that_gives_no_terminal(world, terminal):
    world.server(sshd=["PermitTTY no"])
    terminal.run("interactive('web', 'true', **how)")
    terminal.expect("web: ssh failed: PTY" if world.transport == "openssh" else "web: cannot open a terminal")
    assert terminal.is_restored()


def test_leaving_during_a_question_gives_the_terminal_back(world, terminal):
    os.mkfifo(cue := world.dir / "cue")
    key = world.key("locked", passphrase="words")
    world.authorize(key)
    world.server(identity=key)
    terminal.run(f"import threading; threading.Thread(target=login, daemon=True).start(); open({str(cue)!r})")
    terminal.expect("passphrase for")
    cue.write_text("")
    terminal.process.wait(60)
    assert terminal.is_restored()


def test_a_question_on_another_users_terminal(terminal):
    as_after_su = "import os; os.fchmod(0, 0); os.getuid() or os.setuid(65534)"
    terminal.run(f"from deployer.transport.prompt import ask; {as_after_su}; print(ask('Word: '))")
    terminal.expect(" ")
    assert terminal.screen == b"Word: "
    terminal.type("yes\n")
    terminal.expect("b'yes'")


def test_a_question_when_stdin_was_opened_for_reading_only(terminal):
    terminal.run(
        "from deployer.transport.prompt import ask; import os; os.dup2(os.open('/dev/tty', 0), 0); ask('Word: ')"
    )
    terminal.expect(" ")
    assert terminal.screen == b"Word: "


@pytest.mark.usefixtures("each_transport")
def test_a_passphrase_is_asked_once_for_all_hosts_and_again_if_mistyped(world, terminal):
    world.authorize(key := world.key("locked", passphrase="sésame"))
    world.server("jump", identity=key)
    server = world.server(identity=key, ssh=["ProxyJump jump"])
    terminal.run("print(len(list(ThreadPoolExecutor().map(login, ['web'] * 4))), 'logins')")
    for answer in ("sesame", "sésame"):
        terminal.expect(": ")
        terminal.screen = b""
        terminal.type(f"{answer}\n")
    terminal.expect("4 logins\r\n")
    assert terminal.screen == b"\r\n4 logins\r\n"
    assert server.logins() == 4
    assert terminal.is_restored()


def test_hosts_ask_one_at_a_time(world, terminal):
    server = world.server(sshd=["PasswordAuthentication yes"])
    world.host("node", server.port, "PreferredAuthentications password", "NumberOfPasswordPrompts 1")
    terminal.run("list(ThreadPoolExecutor().map(login, ['no-one@node', 'no-two@node']))")
    world.wait_for(lambda: "no-one" in server.log() and "no-two" in server.log())
    for _ in range(2):
        terminal.expect("password: ")
        assert terminal.screen.count(b"password: ") == 1
        terminal.screen = b""
        terminal.type("words\n")
    world.wait_for(lambda: server.log().count("Failed password") == 2)


@pytest.mark.usefixtures("each_transport")
def test_batchmode_asks_nothing_on_a_terminal(world, terminal):
    world.authorize(key := world.key("locked", passphrase="words"))
    world.server(identity=key, ssh=["BatchMode yes"])
    terminal.run("login()")
    terminal.expect("\n")
    assert terminal.screen.startswith(b"Failure web: cannot log in")


@pytest.mark.usefixtures("each_transport")
def test_ctrl_c_at_a_passphrase_prompt_interrupts_and_gives_the_terminal_back(world, terminal):
    world.authorize(key := world.key("locked", passphrase="words"))
    server = world.server(identity=key)
    # As in a deploy, a handler notes the signal. An exception would race with the failure of the login.
    terminal.run(
        "import signal, time; heard = []; signal.signal(signal.SIGINT, lambda *_: heard.append(1));"
        "attempt = ThreadPoolExecutor().submit(login)\n"
        "while not (heard and attempt.done()): time.sleep(0.01)\n"
        "print('Interrupted:', attempt.exception())"
    )
    terminal.expect("assphrase for")
    terminal.type("\x03")
    terminal.expect("Interrupted: web: cannot log in")
    assert (terminal.process.wait(60), terminal.is_restored(), server.logins()) == (0, True, 0)
