"""User authentication (RFC 4252).

Paramiko's own spends two round trips on each key, and cannot ask whether a key will do before unlocking it.
"""

import queue
from collections.abc import Callable
from functools import partial

from paramiko import Message, common

from deployer.agent.failure import Failure
from deployer.ssh import environment, prompt
from deployer.ssh.certificates import SUFFIX, is_certificate, plain_key
from deployer.ssh.identities import Identity, Keyring
from deployer.ssh.known_hosts import fingerprint, key_type
from deployer.ssh.private_keys import Unusable
from deployer.ssh.settings import Settings
from deployer.ssh.transport import Transport

_REFUSED, _ACCEPTED = common.MSG_USERAUTH_FAILURE, common.MSG_USERAUTH_SUCCESS
_GO_ON = 60  # "this key will do", or a keyboard-interactive question
_CLOSED = -1


class Login:
    """Stands in as the transport's auth handler."""

    def __init__(self, transport: Transport, host: Settings, timeout: float) -> None:
        self._transport = transport
        self._host = host
        self._timeout = timeout
        self._keyring = Keyring(host, timeout)
        self._replies: queue.SimpleQueue[tuple[int, Message]] = queue.SimpleQueue()
        self._methods: list[str] = []  # what the server still takes, once it has said
        self._refused: list[str] = []
        self._partly_done = self._done = False
        self._handler_table: dict[int, Callable[[Message], None]] = {
            common.MSG_SERVICE_ACCEPT: lambda _: transport.acknowledge(),
            common.MSG_USERAUTH_BANNER: lambda _: None,
            **{kind: partial(self._receive, kind) for kind in (_REFUSED, _ACCEPTED, _GO_ON)},
        }

    def is_authenticated(self) -> bool:
        return self._done

    def get_username(self) -> str:
        return self._host.user

    def abort(self) -> None:
        self._replies.put((_CLOSED, Message()))

    def _receive(self, kind: int, message: Message) -> None:
        self._replies.put((kind, message))

    def run(self) -> None:
        self._transport.auth_handler = self
        # The first request follows at once: the server takes them in order.
        self._transport.send(Message().add_bytes(common.cMSG_SERVICE_REQUEST).add_string("ssh-userauth"))
        self._offer_keys()
        if not self._done and not self._methods:
            self._exchange(self._request("none"))
        for _ in range(int(self._host.get("numberofpasswordprompts"))):
            took_keys = "publickey" in self._methods
            if self._done or not self._ask_user():
                break
            if not self._done and not took_keys and "publickey" in self._methods:
                self._refused.clear()
                self._offer_keys()
        if not self._done:
            raise self._failure()
        self._transport.logged_in()

    def _offer_keys(self) -> None:
        for identity in self._keyring if self._host.enabled("pubkeyauthentication") else ():
            self._offer(identity)
            if self._done or (self._methods and "publickey" not in self._methods):
                break

    def _request(self, method: str) -> Message:
        request = Message().add_bytes(common.cMSG_USERAUTH_REQUEST)
        return request.add_string(self._host.user).add_string("ssh-connection").add_string(method)

    def _exchange(self, request: Message, patience: float = 0) -> tuple[int, Message]:
        timeout = max(self._timeout, patience)
        self._transport.send(request)
        try:
            kind, reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            raise Failure(
                f"{self._host.label}: the server did not answer the login within {timeout:g} s.",
                f"Look at its load and its sshd log, and try `{self._host.command}`.",
            ) from None
        if kind == _CLOSED:
            raise self._hung_up()
        if kind == _REFUSED:
            self._methods = reply.get_list()
            if reply.get_boolean():
                self._partly_done = True
                return _ACCEPTED, reply
        self._done = kind == _ACCEPTED
        return kind, reply

    def _offer(self, identity: Identity) -> None:
        algorithm, named = key_type(plain_key(identity.public)), key_type(identity.public)
        if algorithm == "ssh-rsa":
            accepted = self._transport.server_extensions.get("server-sig-algs", b"rsa-sha2-512")
            algorithm = "rsa-sha2-512" if b"rsa-sha2-512" in accepted else "rsa-sha2-256"
            named = algorithm + SUFFIX if is_certificate(identity.public) else algorithm

        def request(signed: bool) -> Message:
            return self._request("publickey").add_boolean(signed).add_string(named).add_string(identity.public)

        if not identity.ask_first or self._exchange(request(False))[0] == _GO_ON:
            session = Message().add_string(self._transport.session_id or b"").asbytes()
            try:
                signature = identity.sign(session + request(True).asbytes(), algorithm)
            except Unusable as reason:
                self._keyring.problems.append(f"{identity.name} {reason}")
                return
            if self._exchange(request(True).add_string(signature))[0] == _ACCEPTED:
                return
        self._refused.append(f"{identity.name} ({fingerprint(plain_key(identity.public))})")

    def _ask_user(self) -> bool:
        """One try at a one-time code or a password; False when there is no use in another."""
        host, may_ask = self._host, prompt.possible(self._host)
        # The server may be waiting for a person too, who has a push on their phone.
        exchange = partial(self._exchange, patience=prompt.ANSWER_TIMEOUT)
        # A second step often has no question for a deploy account, so it is worth a try without a terminal.
        is_open = "keyboard-interactive" in self._methods and (may_ask or self._partly_done)
        if is_open and host.enabled("kbdinteractiveauthentication"):
            kind, reply = exchange(self._request("keyboard-interactive").add_string("").add_string(""))
            asked = kind == _GO_ON
            while kind == _GO_ON:
                if not (answers := self._answers(reply)):
                    return False
                kind, reply = exchange(answers)
            if asked or kind == _ACCEPTED:
                return True
        if may_ask and "password" in self._methods and host.enabled("passwordauthentication"):
            if password := prompt.ask(f"Password for {host.user} on {host.label}: "):
                exchange(self._request("password").add_boolean(False).add_string(password))
            return bool(password)
        return False

    def _answers(self, questions: Message) -> Message | None:
        """None when a question goes unanswered: an empty answer would count towards locking the account."""
        host = self._host
        _title, instructions, _language = (questions.get_binary().decode(errors="replace") for _ in range(3))
        count = questions.get_int()
        answers = Message().add_bytes(common.cMSG_USERAUTH_INFO_RESPONSE).add_int(count)
        for _ in range(count):
            question, _echo = questions.get_binary().decode(errors="replace"), questions.get_boolean()
            answer = (
                prompt.ask(f"{instructions}\n({host.label}) {question}".lstrip()) if prompt.possible(host) else None
            )
            if answer is None:
                return None
            answers.add_string(answer)
        return answers

    def _hung_up(self) -> Failure:
        host, reason = self._host, self._transport.last_words()
        if "too many authentication failures" in reason.lower():
            return Failure(
                f"{host.label}: the server hung up after too many wrong keys for user {host.user}.",
                "Name the right key in your ssh config, with IdentityFile and `IdentitiesOnly yes`.",
                self._detail(),
            )
        return Failure(
            f"{host.label}: the server hung up during the login of user {host.user}: {reason}.",
            f"Read the server's sshd log, and try `{host.command}`.",
            self._detail(),
        )

    def _failure(self) -> Failure:
        host, problems = self._host, self._keyring.problems
        fix = f"Check the user name, and add the public key to ~{host.user}/.ssh/authorized_keys on the server."
        if self._partly_done or "publickey" not in self._methods:
            cause = f"the server {'also ' * self._partly_done}wants {' or '.join(self._methods)}"
            fix = "Run this on a terminal and answer its questions, or let this user log in with a key alone."
        elif problems:
            cause = "; ".join(problems)
            other = f"Correct that, or give another key with IdentityFile in your ssh config or in {environment.KEY}."
            fix = f"{other} If a refused key is the right one: {fix}" if self._refused else other
            if self._refused:
                cause += f"; the server refused {', '.join(self._refused)}"
        elif self._refused:
            cause = f"the server refused {', '.join(self._refused)}"
        else:
            cause = "there is no key to offer"
            fix = f"Load one with ssh-add, name one with IdentityFile in your ssh config, or set {environment.KEY}."
        return Failure(f"{host.label}: cannot log in as {host.user}: {cause}.", fix)

    def _detail(self) -> str:
        return "\n".join(f"Refused: {name}" for name in self._refused)
