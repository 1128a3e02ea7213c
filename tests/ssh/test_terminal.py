"""Questions and interactive sessions, in a client that runs on a real pseudo-terminal."""

import os
import termios
import time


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


def test_leaving_during_a_question_gives_the_terminal_back(world, terminal):
    os.mkfifo(cue := world.dir / "cue")
    key = world.key("locked", passphrase="words")
    world.authorize(key)
    world.server(identity=key)
    terminal.run(f"import threading; threading.Thread(target=login, daemon=True).start(); open({str(cue)!r})")
    terminal.expect("Passphrase for")
    cue.write_text("")
    terminal.process.wait(60)
    assert terminal.is_restored()


def test_a_question_on_another_users_terminal(terminal):
    as_after_su = "import os; os.fchmod(0, 0); os.getuid() or os.setuid(65534)"
    terminal.run(f"from deployer.ssh.prompt import ask; {as_after_su}; print(ask('Word: '))")
    terminal.expect(" ")
    assert terminal.screen == b"Word: "
    terminal.type("yes\n")
    terminal.expect("b'yes'")


def test_a_question_when_stdin_was_opened_for_reading_only(terminal):
    terminal.run("from deployer.ssh.prompt import ask; import os; os.dup2(os.open('/dev/tty', 0), 0); ask('Word: ')")
    terminal.expect(" ")
    assert terminal.screen == b"Word: "


def test_a_session_keeps_none_of_its_output(world, terminal):
    world.server()
    terminal.run(
        "import deployer.ssh.terminal, tracemalloc; connection = login(); tracemalloc.start();"
        "connection.interactive('for n in $(seq 30); do head -c 100000 /dev/zero; read -r line; done');"
        "print('peak', tracemalloc.get_traced_memory()[1], 'bytes')"
    )
    for _ in range(30):
        terminal.expect("\0" * 100_000)
        terminal.screen = b""
        terminal.type("\r")
    terminal.expect(" bytes")
    assert int(terminal.screen.split()[-2]) < 2_000_000
