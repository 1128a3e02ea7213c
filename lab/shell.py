"""Commands and files on a lab server."""

import subprocess
from functools import cached_property
from shlex import quote
from typing import Any

from testinfra.backend.base import BaseBackend, CommandResult
from testinfra.host import Host

from lab.container import Container
from lab.system import LabError


class Shell:
    """Enters the container directly, so it is quick, and works when sshd or the network is down."""

    def __init__(self, name: str, container: Container) -> None:
        self.name = name
        self.container = container

    def run(
        self, script: str, user: str = "root", check: bool = True, stdin: str = "", timeout: float = 180
    ) -> subprocess.CompletedProcess[str]:
        """Run a script under `bash -e`."""
        argv = self.container.argv(script, user)
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout)
        if check and done.returncode:
            raise LabError(f"On {self.name}, exit {done.returncode} from:\n{script}\n{done.stdout}{done.stderr}")
        return done

    def read(self, path: str) -> str:
        return self.run(f"cat {quote(path)}").stdout

    def write(self, path: str, text: str, mode: int = 0o644, owner: str = "root") -> None:
        """Write a file. Missing directories get the same owner."""
        script = f"""
            path={quote(path)}
            make() {{ [[ -d $1 ]] || {{ make "$(dirname "$1")"; install -d -o {owner} -g {owner} "$1"; }}; }}
            make "$(dirname "$path")"
            cat >"$path"
            chown {owner}: "$path"
            chmod {mode:o} "$path"
        """
        self.run(script, stdin=text)

    def exists(self, path: str) -> bool:
        return self.run(f"test -e {quote(path)}", check=False).returncode == 0

    @cached_property
    def infra(self) -> Host:
        """A testinfra host, as root."""
        backend = _Backend(self)
        host = Host(backend)
        backend.set_host(host)
        return host


class _Backend(BaseBackend):  # type: ignore[misc]
    NAME = "lab"

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell.name)
        self.shell = shell

    def run(self, command: str, *args: str, **kwargs: Any) -> CommandResult:
        script = self.get_command(command, *args)
        argv = self.shell.container.argv(f"set +e; {script}", "root")
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
        return self.result(done.returncode, self.encode(script), done.stdout, done.stderr)
