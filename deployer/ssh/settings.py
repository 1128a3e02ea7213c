"""What the user's ssh config says about a host and its jump hosts, as `ssh -G` resolves it."""

import hashlib
import os
import pwd
import re
import shlex
import socket
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from deployer.agent.failure import Failure
from deployer.ssh.destination import Destination
from deployer.ssh.environment import without_secrets

MAX_HOPS = 10


@dataclass(frozen=True)
class Settings:
    label: str = field(compare=False)  # the host's name in messages
    command: str = field(compare=False)  # the ssh command that reaches it, for fixes
    options: tuple[tuple[str, str], ...]

    def every(self, name: str) -> list[str]:
        return [value for option, value in self.options if option == name and value != "none"]

    def get(self, name: str) -> str:
        return next(iter(self.every(name)), "")

    def enabled(self, name: str) -> bool:
        return self.get(name) not in ("", "no", "false")

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def user(self) -> str:
        return self.get("user")

    @property
    def key_name(self) -> str:
        """The name that the host's key or certificate must be for."""
        return (self.get("hostkeyalias") or self.hostname).lower()

    @property
    def known_as(self) -> str:
        """The host's name in known_hosts."""
        return self.key_name if self.port == 22 or self.get("hostkeyalias") else f"[{self.key_name}]:{self.port}"

    @property
    def agent(self) -> str:
        """The agent's socket, or "" for none."""
        value = dict(self.options).get("identityagent", "SSH_AUTH_SOCK")
        return "" if value == "none" else self._socket("$SSH_AUTH_SOCK" if value == "SSH_AUTH_SOCK" else value)

    @property
    def forwarded_agent(self) -> str:
        if not self.enabled("forwardagent"):
            return ""
        return self.agent if self.get("forwardagent") == "yes" else self._socket(self.get("forwardagent"))

    def _socket(self, value: str) -> str:
        return os.environ.get(value[1:], "") if re.fullmatch(r"\$\w+", value) else str(self.path(value))

    def files(self, name: str) -> list[Path]:
        """The paths of an option that ssh prints on one line, unquoted even where they hold spaces."""
        paths: list[Path] = []
        for word in self.get(name).split(" ") if self.get(name) else ():
            path = _at_home(word)
            if paths and not path.is_absolute():
                # A path of its own, or the rest of the last one? What exists decides.
                joined = Path(f"{paths[-1]} {word}")
                if _is_file(joined) or (joined.is_absolute() and not _is_file(paths[-1]) and not _is_file(path)):
                    paths[-1] = joined
                    continue
            paths.append(path)
        return paths

    def path(self, value: str) -> Path:
        return _at_home(re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], ""), self.expand(value)))

    def expand(self, value: str) -> str:
        """Fill in the %-tokens of ssh_config(5)."""
        if "%" not in value:
            return value
        local, account = socket.gethostname(), pwd.getpwuid(os.getuid())
        tokens = {
            "%": "%",
            "d": account.pw_dir,
            "h": self.hostname,
            "i": str(account.pw_uid),
            "j": self.get("proxyjump"),
            "k": self.get("hostkeyalias") or self.get("host"),
            "L": local.partition(".")[0],
            "l": local,
            "n": self.get("host"),
            "p": str(self.port),
            "r": self.user,
            "u": account.pw_name,
        }
        tokens["C"] = hashlib.sha1("".join(tokens[key] for key in "lhprj").encode()).hexdigest()
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), value)


def _is_file(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)  # /dev/null counts


def _at_home(path: str) -> Path:
    # ssh takes ~ from the passwd file, not from $HOME.
    return Path(pwd.getpwuid(os.getuid()).pw_dir + path[1:] if path.startswith("~/") else os.path.expanduser(path))


def resolve_route(destination: str, config: Path | None, timeout: float) -> tuple[Settings, ...]:
    """Every hop in the order of connecting; the destination is the last."""
    route = [_resolve(destination, destination, [], config, timeout)]
    while jumps := route[0].expand(route[0].get("proxyjump")):
        if len(route) > MAX_HOPS:
            raise Failure(
                f"{destination}: ProxyJump leads through more than {MAX_HOPS} hosts, or in a circle.",
                "Give the jump host `ProxyJump none`, above the Host block that sets ProxyJump.",
            )
        # ssh hands the value to a shell.
        earlier, _, last = re.sub("[\"']", "", os.path.expandvars(jumps)).rpartition(",")
        route.insert(0, _resolve(last, f"jump host {last}", ["-J", earlier] if earlier else [], config, timeout))
    return tuple(route)


def _resolve(destination: str, label: str, flags: list[str], config: Path | None, timeout: float) -> Settings:
    target = Destination.parse(destination)
    arguments = [*(["-F", str(config)] if config else []), *flags, *target.arguments()]
    command = shlex.join(["ssh", *arguments])
    try:
        # Not a pipe, which a process left behind by `Match exec` would hold open.
        with tempfile.TemporaryFile() as errors:
            done = subprocess.run(
                ["ssh", "-G", "-T", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=without_secrets(),
                timeout=timeout,
            )
            reason = os.pread(errors.fileno(), 4096, 0).decode(errors="replace").strip()
    except OSError as error:
        raise Failure(
            f"{label}: cannot run ssh, which reads the ssh config: {error.strerror}.",
            "Install the OpenSSH client (on Debian and Ubuntu: apt install openssh-client).",
        ) from None
    except subprocess.TimeoutExpired:
        raise Failure(
            f"{label}: ssh did not finish reading its config within {timeout:g} s.",
            "Look for a `Match exec` command or a CanonicalizeHostname look-up that hangs.",
        ) from None
    if done.returncode:
        fix = "Save it without a byte order mark" if r"\357\273\277" in reason else "Correct it"
        raise Failure(f"{label}: ssh cannot use its config: {reason}", f"{fix}, and try `{command}`.")
    lines = (line.partition(" ") for line in os.fsdecode(done.stdout).splitlines())
    # Older versions of ssh print no `host` line.
    return Settings(label, command, (*((name, value) for name, _, value in lines), ("host", target.host)))
