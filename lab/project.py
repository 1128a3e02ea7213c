"""A throwaway git repository of the lab app, set up to deploy to a lab's servers."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from lab import horizon
from lab.client import Result, Running, client_environment
from lab.images import APP
from lab.network import MAX_SERVERS, Lab
from lab.server import Server
from lab.system import LabError, call
from lab.workers import SITE

BY_HAND = Path(__file__).parent / "release-by-hand.sh"
FIRST_COMMIT_AT = 1_700_000_000
# Python's last garbage collections are a fifth of a command's CPU time.
QUICK_EXIT = "import atexit, gc\natexit.register(gc.freeze)\n"
MIGRATION = r"""<?php

use Illuminate\Database\Migrations\Migration;
use Illuminate\Database\Schema\Blueprint;
use Illuminate\Support\Facades\DB;
use Illuminate\Support\Facades\Schema;

return new class extends Migration
{
    public function up()
    {
        %s
    }
};
"""


class Project:
    """Lives in `directory`/project; the client's home, state and cache lie beside it.

    Git ignores deploy.toml and the SSH files, and commits have set dates, so the same edits give the same ids.
    """

    def __init__(self, directory: Path, lab: Lab) -> None:
        self.path = directory / "project"
        self.env = client_environment(directory)
        self._usual_env = dict(self.env)
        self.config: dict[str, Any] = {}
        self.version = "v1"
        self.laravel = lab.image.laravel
        self._lab = lab
        self._commits = 0
        self._started: list[Running] = []
        shutil.copytree(APP, self.path)
        shutil.copy(lab.image.exports / "composer.lock", self.path)
        if ready_app := os.environ.get("LAB_APP"):
            shutil.copytree(ready_app, self.path, dirs_exist_ok=True)
        self.write("tasks.py", "from deployer.tasks import *\n" + (QUICK_EXIT if lab.image.light else ""))
        self._write_ssh_files()
        self.configure({"path": SITE, "hosts": ["web1"], "ssh": {"config": "ssh_config"}})
        self.git("init", "--quiet", "--initial-branch=main", "--template=")
        self.write(".git/info/exclude", "/deploy.toml\n/ssh_config\n/known_hosts\n/id_ed25519\n__pycache__/\n")
        self.commit("Start the app")

    def read(self, path: str) -> str:
        return (self.path / path).read_text()

    def write(self, path: str, text: str) -> None:
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)
        (self.path / path).write_text(text)

    def replace(self, path: str, old: str, new: str) -> None:
        text = self.read(path)
        if old not in text:
            raise LabError(f"{path} does not contain {old!r}")
        self.write(path, text.replace(old, new))

    def git(self, *arguments: str) -> str:
        return call("git", *arguments, cwd=self.path, env=self.env).strip()

    def commit(self, message: str = "Change the app") -> str:
        """Commit everything, and return the commit's id."""
        self.git("add", "--all")
        self._commits += 1
        date = f"{FIRST_COMMIT_AT + 60 * self._commits} +0000"
        env = self.env | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        call("git", "commit", "--quiet", "--allow-empty", f"--message={message}", cwd=self.path, env=env)
        return self.git("rev-parse", "HEAD")

    def revert(self) -> None:
        """Undo the last commit with a new one."""
        self.git("revert", "--no-commit", "HEAD")
        self.commit("Revert the last commit")

    def change(self) -> str:
        """Commit a one-file change, and return the version that the home page then shows: v2, v3, ..."""
        self.version = f"v{int(self.version[1:]) + 1}"
        before, _, rest = self.read("app/Support/Lab.php").partition("VERSION = '")
        self.write("app/Support/Lab.php", f"{before}VERSION = '{self.version}';{rest.partition(';')[2]}")
        self.commit(f"Show {self.version}")
        return self.version

    def migration(self, name: str, up: str) -> str:
        """Commit a migration with this body for up(), and return its full name."""
        full_name = f"2025_01_01_{len(os.listdir(self.path / 'database/migrations')):06d}_{name}"
        self.write(f"database/migrations/{full_name}.php", MIGRATION % up)
        self.commit(f"Add the migration {name}")
        return full_name

    def use_horizon(self, config: dict[str, Any] | None = None, **supervisor: object) -> None:
        """Commit Horizon. `config` is merged into config/horizon.php, and `supervisor` into its supervisor-1."""
        settings = merged(horizon.DEFAULTS, {"defaults": {"supervisor-1": supervisor}})
        horizon.install(self.path, merged(settings, config or {}))
        self.commit("Use Horizon")

    def configure(self, settings: dict[str, Any]) -> None:
        """Merge settings into deploy.toml; None removes a key."""
        self.config = merged(self.config, settings)
        self.write(
            "deploy.toml", "".join(f"{json.dumps(key)} = {_toml(value)}\n" for key, value in self.config.items())
        )

    def connect_through(self, name: str, address: str, port: int) -> None:
        """Send the SSH connections for one server by another address, such as a DelayProxy's."""
        self.write("ssh_config", f"Host {name}\n  HostName {address}\n  Port {port}\n{self.read('ssh_config')}")
        self.write("known_hosts", f"{self.read('known_hosts')}[{address}]:{port} {self._host_key()}\n")

    def start(self, *arguments: str, program: str = "invoke", env: dict[str, str] | None = None) -> Running:
        """Start `invoke`, or another program of this Python environment, in the background."""
        # A changed environment may choose another Python, or change how it starts.
        forked = bool(self._lab.image.light) and program == "invoke" and self.env | (env or {}) == self._usual_env
        self._started.append(Running([program, *arguments], self.path, self.env | (env or {}), forked))
        return self._started[-1]

    def run(
        self, *arguments: str, program: str = "invoke", env: dict[str, str] | None = None, timeout: float = 300
    ) -> Result:
        return self.start(*arguments, program=program, env=env).wait(timeout)

    def release_by_hand(self, server: Server, name: str) -> None:
        """Make HEAD the live release with plain commands, as another tool would. No worker is restarted."""
        self.git("archive", f"--output={server.container.www}/.by-hand.tar", "HEAD")
        server.run(f"name={name}\n{BY_HAND.read_text()}", user="deploy")
        (server.container.www / ".by-hand.tar").unlink()

    def close(self) -> None:
        """End the commands that still run."""
        for command in self._started:
            command.kill()

    def _host_key(self) -> str:
        return " ".join((self._lab.image.exports / "host_key.pub").read_text().split()[:2])

    def _write_ssh_files(self) -> None:
        shutil.copy(self._lab.image.exports / "id_ed25519", self.path)
        hosts = {f"web{index}": self._lab.address(index) for index in range(1, MAX_SERVERS + 1)}
        self.write("known_hosts", f"{','.join(hosts.values())} {self._host_key()}\n")
        aliases = "".join(f"Host {name}\n  HostName {address}\n" for name, address in hosts.items())
        common = f"Host *\n  User deploy\n  IdentityFile {self.path}/id_ed25519\n  IdentitiesOnly yes\n"
        common += "  KexAlgorithms curve25519-sha256\n" if self._lab.image.light else ""  # The default costs 0.1 s.
        self.write("ssh_config", f"{aliases}{common}  UserKnownHostsFile {self.path}/known_hosts\n")


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(result.get(key, {}), value)
        else:
            result[key] = value
    return result


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
