"""Logging in with the user's own `ssh`."""

import functools
import math
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from deployer.protocol.failure import Failure
from deployer.transport import environment
from deployer.transport.askpass import Askpass
from deployer.transport.child import Child
from deployer.transport.route import Hop, Route
from deployer.transport.stream import PERSON_SECONDS, Dropped
from deployer.transport.trust import Trust

# What the config may set for sessions at a keyboard, and would break or hold up a command of ours.
_PLAIN_SESSION = {
    "ClearAllForwardings": "yes",
    "ForkAfterAuthentication": "no",
    "ForwardX11": "no",
    "PermitLocalCommand": "no",
    "RemoteCommand": "none",
    "SessionType": "default",
    "StdinNull": "no",
    "Tunnel": "no",
}
# With pinned keys, nothing else may vouch for a host: not even a master that has already logged in.
_PINS_ONLY = {
    "GlobalKnownHostsFile": "/dev/null",
    "KnownHostsCommand": "none",
    "NoHostAuthenticationForLocalhost": "no",
    "UpdateHostKeys": "no",
    "VerifyHostKeyDNS": "no",
}
_CHATTER = re.compile(
    r"(?m)^(Authenticated to|Transferred:|Bytes per second:|(Shared c|C)onnection to \S+ closed\.).*\n?"
)
_first_logins: dict[Hop, threading.Event] = {}


class _Ssh(Child):
    def complaints(self) -> str:
        return _CHATTER.sub("", super().complaints()).strip()

    def is_logged_in(self, hop: Hop) -> bool:
        return f"Authenticated to {hop.get('hostname')} " in super().complaints()


def open_stream(route: Route, command: str, timeout: float) -> Child:
    with _first_goes_alone(route) as let_others_go, _login(route, timeout) as login:
        ssh = _Ssh([*login.argv("-T"), command], login.env)
        # A master that is up needs nobody's touch or approval.
        patience = timeout if os.path.exists(login.control_path(route)) else timeout * len(route) + PERSON_SECONDS
        started = time.monotonic()
        try:
            # Through a master, ssh says nothing, and the command's first output is the sign.
            while not ssh.is_logged_in(route[-1]) and not select.select([ssh.socket], [], [], 0.005)[0]:
                if os.path.exists(login.control_path(route[:-1])):
                    let_others_go()
                if time.monotonic() > max(started + patience, login.askpass.last_asked + PERSON_SECONDS):
                    fix = f"Try `{route[-1].command}`. If it hangs on an old ControlMaster, end that with `-O exit`."
                    raise Failure(f"{route[-1].label}: no login within {patience:g} s.", fix, ssh.complaints())
            if not (ssh.is_logged_in(route[-1]) or ssh.recv(1, socket.MSG_PEEK)) and ssh.exit_status() in (
                255,
                -signal.SIGTERM,
            ):
                raise login.failure(ssh.complaints())
        except BaseException:
            ssh.close()
            raise
        return ssh


def interactive(route: Route, command: str, timeout: float) -> int:
    with _login(route, timeout) as login, tempfile.TemporaryFile("w+", errors="replace") as errors:
        status = subprocess.call([*login.argv("-tt"), command], stderr=errors, env=login.env)
        errors.seek(0)
        said = _CHATTER.sub("", errors.read()).strip()
        if status < 0 or (status == 255 and said):
            raise login.failure(said)
        return status


class _Login:
    """The arguments and the files for one run of `ssh`."""

    def __init__(self, route: Route, timeout: float, directory: Path) -> None:
        self._route, self._timeout, self._directory = route, timeout, directory
        self._trusts = [Trust(hop) for hop in route]
        self._key_flags: list[str] = []
        answers = self._lend_key() if environment.pasted(environment.KEY) else {}
        # Since OpenSSH 8.7, which also starts a server's questions with its name.
        self._is_recent = "sessiontype" in dict(route[-1].options)
        may_ask = os.isatty(0) and not all(hop.enabled("batchmode") for hop in route)
        self.askpass = Askpass(directory, answers, may_ask, self._is_recent)
        # Before 8.4, ssh asks through a program only if there seems to be a display.
        self.env = (
            ({} if self._is_recent else {"DISPLAY": ":"}) | environment.without_secrets() | self.askpass.variables
        )

    def _lend_key(self) -> dict[str, bytes]:
        """ssh reads keys only from files. This one's passphrase exists only in memory, until the login ends."""
        from deployer.transport import keys

        path, passphrase = self._directory / "key", os.urandom(32).hex().encode()
        path.touch(0o600)
        path.write_text(keys.written(keys.from_environment(self._route[-1].label), passphrase))
        self._key_flags = ["-i", str(path)]
        return {str(path): passphrase}

    def control_path(self, route: Route) -> str:
        """The socket of the master for the route's last hop. A jump host always has one, so hosts share its login."""
        if not route:
            return ""
        users = "" if self._trusts[0].has_pins else route[-1].get("controlpath")
        if len(route) == len(self._route) or (users and _keeps_master(route[-1])):
            return users
        return users if os.path.exists(users) else f"{_sockets().name}/{hash(route) % 2**64:x}"

    def argv(self, *flags: str) -> list[str]:
        """Each jump is spelt out as a ProxyCommand, because ProxyJump would not pass our options on."""
        proxy: list[str] = []
        for index, hop in enumerate(self._route[:-1]):
            following = self._route[index + 1]
            target = f"[{following.get('hostname')}]:{following.get('port')}"
            command = shlex.join(["ssh", *proxy, *self._options(index), "-W", target, *hop.arguments])
            proxy = ["-o", f"ProxyCommand={command.replace('%', '%%')}", "-o", "ProxyUseFdpass=no"]
        return ["ssh", *flags, *proxy, *self._options(len(self._route) - 1), *self._route[-1].arguments]

    def _options(self, index: int) -> list[str]:
        hop, trust, is_last = self._route[index], self._trusts[index], index == len(self._route) - 1
        control_path = self.control_path(self._route[: index + 1])
        wanted = _PLAIN_SESSION | (_PINS_ONLY if trust.has_pins else {})
        # An ssh that does not print an option may be too old to take it.
        options = {name: value for name, value in wanted.items() if name.lower() in dict(hop.options)}
        options |= {
            "ConnectTimeout": str(math.ceil(self._timeout)),
            "HashKnownHosts": "no",
            "LogLevel": "VERBOSE" if is_last else "INFO",
            "ServerAliveInterval": hop.get("serveraliveinterval") if hop.enabled("serveraliveinterval") else "15",
            "StrictHostKeyChecking": "accept-new" if trust.accept_new() else "yes",
        }
        if index:  # The timeout would run on while the user answers a jump host's questions.
            options["ConnectTimeout"] = str(math.ceil(self._timeout) + PERSON_SECONDS)
        if self._key_flags or environment.passphrase():
            options["BatchMode"] = "no"  # Or ssh would not ask us for the passphrase.
        if control_path and control_path != hop.get("controlpath"):
            options |= {"ControlMaster": "auto", "ControlPersist": "1"}
        elif not _keeps_master(hop):
            options["ControlMaster"] = "no"  # Other sessions would ride on ours, and end with it.
        if trust.has_pins:
            pins = self._directory / f"known_hosts{index}"
            pins.write_text("".join(f"{e.marker} {e.hosts} {e.kind} {e.key}\n".lstrip() for e in trust.entries))
            options["UserKnownHostsFile"] = f'"{pins}"'
        return [
            *self._key_flags,
            "-S",
            control_path or "none",
            *(f"-o{name}={value}" for name, value in options.items()),
        ]

    def failure(self, said: str) -> Failure:
        hop, last_words = self._route[-1], said.rpartition("\n")[2].rstrip(".")
        if re.search("(?i)host key.* revoked|revoked host ?keys? ", said):
            fix = "Give the server a new host key, or make the RevokedHostKeys file readable."
            return Failure(f"{hop.label}: a host key on the way, or its authority, is revoked.", fix, said)
        if refused := re.search(r"[Hh]ost key (?:is known )?for (\S+) .*strict checking", said):
            return next((trust for trust in self._trusts if trust.name == refused[1]), self._trusts[-1]).refusal(
                "", said
            )
        if "Host key verification failed" in said:
            return self._trusts[-1].refusal("", said)
        if question := self.askpass.unanswered.strip():
            fix = "Run this on a terminal, or use a key that needs no answer: load it with ssh-add."
            return Failure(f"{hop.label}: cannot log in: no answer to {question!r}.", fix, said)
        if "kex_exchange_identification" in said and len(self._route) == 1 and not hop.get("proxycommand"):
            return Dropped(hop.label, said)
        if denied := re.search(r"\S+: Permission denied \(.*\)", said):
            fix = f"Check the user name, and that your key is in its authorized_keys. Try `{hop.command}`."
            return Failure(f"{hop.label}: cannot log in: {denied[0]}.", fix, said)
        jumps = ", and that each jump host allows forwarding (AllowTcpForwarding)" if len(self._route) > 1 else ""
        fix = f"Check that the server is up and that sshd listens there{jumps}. Try `{hop.command}`."
        return Failure(f"{hop.label}: ssh failed: {last_words or 'it gave no reason'}.", fix, said)


@contextmanager
def _login(route: Route, timeout: float) -> Iterator[_Login]:
    with _private_directory() as directory:
        login = _Login(route, timeout, Path(directory))
        with closing(login.askpass):
            yield login


@contextmanager
def _first_goes_alone(route: Route) -> Iterator[Callable[[], None]]:
    """Logins that all began at once would each find no master for their jump host."""
    ours = threading.Event()
    first = _first_logins.setdefault(route[0], ours) if len(route) > 1 else ours
    if first is not ours:
        first.wait()
    try:
        yield ours.set
    finally:
        ours.set()
        if _first_logins.get(route[0]) is ours:
            del _first_logins[route[0]]


def _keeps_master(hop: Hop) -> bool:
    return hop.enabled("controlmaster") and hop.get("controlpersist") != "no"


def _private_directory() -> tempfile.TemporaryDirectory[str]:
    # A socket's whole path must fit in about 100 bytes.
    return tempfile.TemporaryDirectory(dir=None if len(tempfile.gettempdir()) < 50 else "/tmp")


_sockets = functools.cache(_private_directory)
