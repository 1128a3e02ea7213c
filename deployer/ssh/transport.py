"""Paramiko's transport with our algorithms, deadlines and silence. Its private names are used here and in login."""

import logging
import threading
from concurrent.futures import wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import paramiko
from paramiko import Message, common
from paramiko.packet import Packetizer

from deployer.agent.failure import Failure
from deployer.ssh.certificates import SUFFIX
from deployer.ssh.links import GREETING, Link, in_background
from deployer.ssh.settings import Settings
from deployer.ssh.trust import Trust

if TYPE_CHECKING:
    _Paramiko = Any  # the stubs leave out the private names
else:
    _Paramiko = paramiko.Transport

_log = logging.getLogger("deployer.ssh.paramiko")
_log.setLevel(logging.CRITICAL + 1)

_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes192-ctr", "aes256-ctr")
DEFAULT_ALIVE_INTERVAL = 15
DEFAULT_ALIVE_COUNT = 3


class Dropped(Failure):
    """The server hung up before it greeted us, as sshd does past its MaxStartups."""


class _Packetizer(Packetizer):
    # ssh's own limit for AES. At Paramiko's 512 MB, a channel that closes during the exchange stalls the connection.
    REKEY_BYTES = 2**36
    reads = 0

    def write_all(self, out: Any) -> None:
        if out != GREETING:  # the link has sent it
            super().write_all(out)

    def read_all(self, n: int, check_rekey: bool = False) -> bytes:
        data = super().read_all(n, check_rekey)
        self.reads += 1
        return data


class Transport(_Paramiko):  # type: ignore[misc]
    _kex_info: dict[str, type]
    _preferred_kex: list[str]
    _preferred_macs: list[str]

    def __init__(self, link: Link, host: Settings, timeout: float) -> None:
        super().__init__(link.stream, packetizer_class=_Packetizer)
        self.set_log_channel(_log.name)
        self.local_version = GREETING.decode().strip()
        # Our own wait for the handshake ends first, and tells the cause.
        self.banner_timeout = self.handshake_timeout = timeout + 1
        self.channel_timeout = self.clear_to_send_timeout = timeout
        self._link, self._host, self._timeout = link, host, timeout
        self._offered_key = b""
        self.proof = b""  # the host's key, the session's id, and the host's signature of it
        self._reason = ""
        self._ended = threading.Event()
        self._ending = threading.Lock()
        self._key_algorithms: list[str] = []
        # Paramiko has this key exchange under its older name only.
        self._kex_info = {**self._kex_info, "curve25519-sha256": self._kex_info["curve25519-sha256@libssh.org"]}
        exchanges = dict.fromkeys(("mlkem768x25519-sha256", "curve25519-sha256", *self._preferred_kex))
        self._preferred_kex = self._allowed("KexAlgorithms", [name for name in exchanges if name in self._kex_info])
        self._preferred_ciphers = self._allowed("Ciphers", list(_CIPHERS))
        self._preferred_macs = self._allowed("MACs", self._preferred_macs, required=False)

    def _allowed(self, option: str, ours: list[str], required: bool = True) -> list[str]:
        names = [name for name in ours if name in self._host.get(option.lower()).split(",")]
        if not names and required:
            raise Failure(
                f"{self._host.label}: {option} in the ssh config allows nothing that we support.",
                f"Add one of these to it: {', '.join(ours)}",
            )
        return names or ours

    @property
    def preferred_keys(self) -> list[str]:
        return self._key_algorithms

    def handshake(self) -> None:
        """Exchange keys and check the host's. Nothing about the user is sent before that."""
        trust = Trust(self._host, self._timeout)
        supported = [name + suffix for suffix in ("", SUFFIX) for name in self._preferred_keys]
        self._key_algorithms = trust.preferred(self._allowed("HostKeyAlgorithms", supported))
        done = threading.Event()
        self.start_client(done)
        if not done.wait(self._timeout) or not self.initial_kex_done:
            raise self._handshake_failure(timed_out=not done.is_set())
        trust.check(self._offered_key)

    def _handshake_failure(self, timed_out: bool) -> Failure:
        host = self._host
        place = "its ProxyCommand" if host.get("proxycommand") else f"{host.hostname} port {host.port}"
        fix, detail = f"Check that sshd listens there, and try `{host.command}`.", self._link.complaints()
        if timed_out:
            return Failure(f"{host.label}: no SSH answer from {place} within {self._timeout:g} s.", fix, detail)
        if isinstance(self.saved_exception, paramiko.ssh_exception.IncompatiblePeer):
            return Failure(
                f"{host.label}: the server and we have no algorithm in common: {self.last_words()}.",
                f"Let sshd and your ssh config allow curve25519-sha256, {_CIPHERS[0]} and an ssh-ed25519 host key.",
            )
        if self.remote_version:
            return Failure(f"{host.label}: the key exchange failed: {self.last_words()}.", fix, detail)
        if host.get("proxycommand"):
            return Failure(f"{host.label}: its ProxyCommand ended before an SSH server answered.", fix, detail)
        return Dropped(
            f"{host.label}: {place} hung up without an SSH greeting.",
            f"{fix} sshd also does this when it is busy (MaxStartups) or has blocked your address.",
        )

    def _verify_key(self, host_key: bytes, sig: bytes) -> None:
        super()._verify_key(host_key, sig)
        if not self._offered_key:
            self._offered_key = host_key
            self.proof = Message().add_string(host_key).add_string(self.session_id).add_string(sig).asbytes()
        elif host_key != self._offered_key:
            raise paramiko.SSHException("the host key changed during the connection")

    def _parse_disconnect(self, message: Message) -> None:
        message.get_int()
        self._reason = repr(message.get_binary().decode(errors="replace"))

    def _parse_global_request(self, message: Message) -> None:
        super()._parse_global_request(message)
        self.acknowledge()

    def acknowledge(self) -> None:
        """Until a session starts, sshd holds back each small packet for the last one's ACK, which TCP delays 40 ms."""
        if not self.in_kex:
            self.send(Message().add_bytes(common.cMSG_IGNORE).add_string(""))

    def last_words(self) -> str:
        return self._reason or str(self.saved_exception or "") or "the connection closed"

    def send(self, message: Message) -> None:
        """Send during the login. A dead link shows in the wait for the reply."""
        with suppress(EOFError, OSError):
            self._send_message(message)
        if not self.active and self.auth_handler:
            self.auth_handler.abort()

    def logged_in(self) -> None:
        self._auth_trigger()
        threading.Thread(target=self._watch, daemon=True).start()

    def start_command(self, channel: paramiko.Channel, command: str) -> None:
        """exec_command, without its wait that has no deadline. Paramiko closes the channel if the server refuses."""
        request = Message().add_bytes(common.cMSG_CHANNEL_REQUEST).add_int(channel.remote_chanid)
        self._send_user_message(request.add_string("exec").add_boolean(True).add_string(command))

    def _watch(self) -> None:
        """Close a link that has gone silent, which ends every wait on its channels."""
        interval = int(self._host.get("serveraliveinterval")) or DEFAULT_ALIVE_INTERVAL
        limit = int(self._host.get("serveralivecountmax")) or DEFAULT_ALIVE_COUNT
        probe = Message().add_bytes(common.cMSG_GLOBAL_REQUEST).add_string("keepalive@openssh.com").add_boolean(True)
        # Probes are counted, not seconds: time that we spent suspended is not the server's silence.
        reads, unanswered = -1, 0
        while not self._ended.wait(interval) and self.active:
            unanswered = unanswered + 1 if self.packetizer.reads == reads else 0
            reads = self.packetizer.reads
            if unanswered >= limit:
                self._reason = f"the server was silent for {limit * interval} s"
                self.end()
            else:
                in_background(lambda: self._send_user_message(probe))

    def end(self) -> None:
        if self._ending.acquire(blocking=False):
            self._ended.set()
            # Closing a jump host's channel writes to it, which blocks when that link is full.
            wait([in_background(self.close)], 0.1)
            self._link.close()
