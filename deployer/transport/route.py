"""What the user's ssh config says about a host and its jump hosts."""

import getpass
import os
import pwd
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from deployer.protocol.failure import Failure
from deployer.transport.destination import Destination
from deployer.transport.environment import without_secrets

MAX_HOPS = 10
Options = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Hop:
    label: str = field(compare=False)  # its name in messages
    arguments: tuple[str, ...]  # what follows `ssh` to reach it
    options: Options

    def every(self, name: str) -> list[str]:
        return [value for option, value in self.options if option == name and value != "none"]

    def get(self, name: str) -> str:
        return next(iter(self.every(name)), "")

    def enabled(self, name: str) -> bool:
        return self.get(name) not in ("", "no", "false", "0")

    @property
    def command(self) -> str:
        return shlex.join(["ssh", *self.arguments])

    def files(self, name: str) -> list[Path]:
        """The paths of an option that ssh prints on one line, unquoted even where they hold spaces."""
        paths: list[Path] = []
        for word in self.get(name).split(" ") if self.get(name) else ():
            path = self.path(word)
            if paths and not path.is_absolute():
                # A path of its own, or the rest of the last one? What exists decides.
                joined = Path(f"{paths[-1]} {word}")
                if _is_file(joined) or (joined.is_absolute() and not _is_file(paths[-1]) and not _is_file(path)):
                    paths[-1] = joined
                    continue
            paths.append(path)
        return paths

    def path(self, value: str) -> Path:
        return Path(self.expand(re.sub("^~/", "%d/", os.path.expandvars(value))))

    def expand(self, value: str) -> str:
        """Fill in the %-tokens that name the host and the accounts."""
        names = {"h": "hostname", "n": "host", "p": "port", "r": "user"}
        tokens = {token: self.get(name) for token, name in names.items()}
        tokens |= {"%": "%", "d": _home(), "k": self.get("hostkeyalias") or self.get("host"), "u": local_user()}
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), value)


Route = tuple[Hop, ...]  # in the order of connecting: the destination is the last


def has_ssh() -> bool:
    return shutil.which("ssh") is not None


def resolve(destination: str, config: Path | None, timeout: float) -> Route:
    route = [_hop(destination, destination, "", config, timeout)]
    while jumps := route[0].expand(route[0].get("proxyjump")):
        if len(route) > MAX_HOPS:
            raise Failure(
                f"{destination}: ProxyJump leads through more than {MAX_HOPS} hosts, or in a circle.",
                "Give the jump host `ProxyJump none`, above the Host block that sets ProxyJump.",
            )
        # ssh hands the value to a shell.
        earlier, _, last = re.sub("[\"']", "", os.path.expandvars(jumps)).rpartition(",")
        route.insert(0, _hop(last, f"jump host {last}", earlier, config, timeout))
    return tuple(route)


def _hop(destination: str, label: str, jumps: str, config: Path | None, timeout: float) -> Hop:
    target = Destination.parse(destination)
    arguments = (*(["-F", str(config)] if config else []), *target.arguments())
    if has_ssh():
        options = _ask_ssh(label, [*(["-J", jumps] if jumps else []), *arguments], timeout)
    else:
        given = {"user": target.user, "port": target.port, "proxyjump": jumps}
        options = (*((name, str(value)) for name, value in given.items() if value), *_read(label, target, config))
    return Hop(label, arguments, (*options, ("host", target.host)))


def _ask_ssh(label: str, arguments: list[str], timeout: float) -> Options:
    # Not a pipe, which a process left behind by `Match exec` would hold open.
    with tempfile.TemporaryFile() as errors:
        try:
            printed = subprocess.check_output(
                ["ssh", "-G", "-T", *arguments],
                stdin=subprocess.DEVNULL,
                stderr=errors,
                env=without_secrets(),
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise Failure(
                f"{label}: ssh did not finish reading its config within {timeout:g} s.",
                "Look for a `Match exec` command or a CanonicalizeHostname look-up that hangs.",
            ) from None
        except subprocess.CalledProcessError:
            reason = os.pread(errors.fileno(), 4096, 0).decode(errors="replace").strip()
            step = "Save it without a byte order mark" if r"\357\273\277" in reason else "Correct it"
            fix = f"{step}, and try `ssh {shlex.join(arguments)}`."
            raise Failure(f"{label}: ssh cannot use its config: {reason}", fix) from None
    return tuple(line.partition(" ")[::2] for line in os.fsdecode(printed).splitlines())


def _read(label: str, target: Destination, config: Path | None) -> Options:
    """Without `ssh`: the config as Paramiko reads it, then OpenSSH's defaults."""
    from paramiko import ConfigParseError, SSHConfig

    path, user = config or Path(_home(), ".ssh/config"), local_user()
    try:
        text = path.read_text("utf-8-sig") if config or path.exists() else ""
        # Paramiko passes over the first, and would hand our secrets to the second's command.
        if beyond := re.search(r"(?im)^\s*(include|match\b.*\bexec)\b", text):
            raise ConfigParseError(f"`{beyond[1]}` needs the ssh program")
        found = SSHConfig.from_text(text).lookup(target.host)
    except (OSError, ConfigParseError) as error:
        fix = "Correct it, or install the OpenSSH client (on Debian and Ubuntu: apt install openssh-client)."
        raise Failure(f"{label}: cannot use {path}: {error}.", fix) from None
    defaults = {
        "user": user,
        "port": "22",
        "identityfile": [f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa")],
        "userknownhostsfile": "~/.ssh/known_hosts",
        "globalknownhostsfile": "/etc/ssh/ssh_known_hosts",
    }
    lists = {name: value if isinstance(value, list) else [value] for name, value in (defaults | found).items()}
    return tuple((name, str(value)) for name, values in lists.items() for value in values if value)


def _is_file(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)  # /dev/null counts


def _home() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_dir  # ssh takes it from the passwd file, not from $HOME
    return os.path.expanduser("~")


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's account may have no name. Paramiko asks for one too.
        os.environ["LOGNAME"] = f"uid{os.getuid()}"
        return getpass.getuser()
