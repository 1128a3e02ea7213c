"""Which keys a host may have. Both transports take their rules, and their refusals, from here."""

import shlex
from pathlib import Path

from deployer.protocol.failure import Failure
from deployer.transport.environment import KNOWN_HOSTS, pasted
from deployer.transport.known_hosts import AUTHORITY, REVOKED, Entry, parse
from deployer.transport.route import Hop

_IF_GENUINE = "If `for key in /etc/ssh/ssh_host_*.pub; do ssh-keygen -lf $key; done` on the server's console shows"


class Trust:
    """What known_hosts and the environment say about one hop."""

    def __init__(self, hop: Hop) -> None:
        self.hop = hop
        self._unsaved = ""
        alias, port = hop.get("hostkeyalias"), hop.get("port")
        bare = (alias or hop.get("hostname")).lower()
        self.name = bare if alias or port == "22" else f"[{bare}]:{port}"
        self.files = hop.files("userknownhostsfile")
        pins = _pins(hop)
        self.has_pins = bool(pins)
        saved = [entry for path in self.files + hop.files("globalknownhostsfile") for entry in _read(hop, path)]
        pins, saved = ([e for e in entries if e.names(self.name) or e.names(bare)] for entries in (pins, saved))
        if any(entry.marker != REVOKED for entry in pins):
            saved = [entry for entry in saved if entry.marker == REVOKED]
        self.entries = pins + saved
        self.own = [entry for entry in self.entries if entry.marker != REVOKED and entry.names(self.name)]
        # As in ssh, a key without a port serves a port that has none of its own.
        self.keys = [entry for entry in self.own or self.entries if not entry.marker]

    def accept_new(self, key: str = "") -> bool:
        """Whether a new key is accepted. Saves `key`, which is `TYPE KEY`, or readies the file for ssh to do so."""
        checking = self.hop.get("stricthostkeychecking").lower()
        # ssh would take a bad certificate's key for a new one, so a host that an authority covers is never new.
        is_new = not self.own and all(entry.marker != AUTHORITY for entry in self.entries)
        if checking not in ("accept-new", "no", "off", "false") or not is_new or self.has_pins or not self.files:
            return False
        try:
            self.files[0].parent.mkdir(mode=0o700, exist_ok=True)
            with self.files[0].open("a+b") as file:
                file.seek(0)
                ending = b"" if file.read()[-1:] in (b"", b"\n") else b"\n"  # Some versions of ssh do not look.
                file.write(ending + (f"{self.name} {key}\n".encode() if key else b""))
        except OSError as error:
            self._unsaved = f", and cannot be saved in {self.files[0]}: {error.strerror}"
            return checking != "accept-new"  # which would otherwise accept any key, every time
        return True

    def needs_ssh(self) -> str:
        """The rule, if there is one, that only `ssh` can apply."""
        lines = [f"{entry.source}, line {entry.line}" for entry in self.entries if not entry.is_plain]
        options = [name for name in ("RevokedHostKeys", "KnownHostsCommand") if self.hop.get(name.lower())]
        return next(iter(lines + options), "")

    def refusal(self, key: str = "", detail: str = "") -> Failure:
        """For a key that is not among the known ones. `key` is `TYPE KEY`, where we have seen it."""
        hop = self.hop
        line = f"{self.name} {key}" if key else "the line that ssh-keyscan prints"
        pin, accept = f"put this in {KNOWN_HOSTS}: {line}", f"run `{hop.command}` once and accept it."
        if not (known := next((entry for entry in self.own if not entry.marker), None)):
            step = pin if self.has_pins else f"{accept} In CI, {pin}"
            return Failure(
                f"{hop.label}: the host key is not known{self._unsaved}.", f"{_IF_GENUINE} it, {step}", detail
            )
        forget = shlex.join(["ssh-keygen", "-R", self.name, "-f", known.source])
        step = f"in place of that line {pin}" if known.source == KNOWN_HOSTS else f"run `{forget}`, then {accept}"
        return Failure(
            f"{hop.label}: the host key has changed. It is not the key in {known.source}, line {known.line}.",
            f"Either the server was rebuilt or someone is posing as it. {_IF_GENUINE} the new key, {step}",
            detail,
        )


def _pins(hop: Hop) -> list[Entry]:
    text = pasted(KNOWN_HOSTS)
    entries = parse(text, KNOWN_HOSTS)
    lines = {number for number, line in enumerate(text.splitlines(), 1) if line and not line.startswith("#")}
    unread = lines - {entry.line for entry in entries}
    if unread or (text and not entries):
        raise Failure(
            f"{hop.label}: line {min(unread, default=1)} of {KNOWN_HOSTS} is not a known_hosts entry.",
            f"Each line is `HOST TYPE KEY`, as `ssh-keyscan -p {hop.get('port')} {hop.get('hostname')}` prints it.",
        )
    return entries


def _read(hop: Hop, path: Path) -> list[Entry]:
    try:
        return parse(path.read_text("utf-8", "replace"), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        fix = "Make it readable, or take it out of the ssh config."
        raise Failure(f"{hop.label}: cannot read {path}: {error.strerror}.", fix) from None
