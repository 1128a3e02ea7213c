import io
import os
import queue
import stat
import subprocess
import threading
from pathlib import Path

import pytest

from deployer.agent.release.tree.store import Trees
from deployer.client.source.upload import serve
from deployer.protocol import wire
from deployer.protocol.failure import Failure


class MemoryPipe:
    """A stand-in for one end of the SSH channel, carrying real frames."""

    def __init__(self, inbox, outbox):
        self.inbox, self.outbox = inbox, outbox
        self.bytes_sent = self.turns = 0
        self.speaking = False

    def send(self, message, blob=b""):
        assert len(blob) <= 256 * 1024
        frame = wire.encode(message, blob)
        self.bytes_sent += len(frame)
        self.turns += not self.speaking
        self.speaking = True
        self.outbox.put(frame)

    def receive(self):
        self.speaking = False
        frame = self.inbox.get(timeout=60)
        if frame is None:
            raise Failure("The other end is gone.")
        return wire.decode(io.BytesIO(frame).read)


class Site:
    """A site directory, and the two halves of an upload joined in memory."""

    def __init__(self, path):
        self.path, self.live, self.count = path, None, 0
        self.spare = path / ".deployer/trees/spare"

    @property
    def trees(self):
        return Trees(str(self.path / "releases"), str(self.path / ".deployer"))

    def root(self, release=None):
        return self.path / "releases" / (release or self.live)

    def talk(self, source, agent_half, client_half=serve):
        up, down = queue.Queue(), queue.Queue()
        self.client, self.agent, self.progress, errors = MemoryPipe(down, up), MemoryPipe(up, down), [], []

        def client():
            try:
                client_half(source, self.client, lambda *figures: self.progress.append(figures))
            except Failure as error:
                errors.append(error)
            finally:
                up.put(None)

        thread = threading.Thread(target=client)
        thread.start()
        try:
            result = agent_half(self.agent)
        finally:
            down.put(None)
            thread.join()
        assert not errors
        assert up.get_nowait() is None, "the agent left frames unread"
        return result

    def deploy(self, source, client_half=serve):
        self.count += 1
        release = f"r{self.count}"
        transfer = self.talk(source, lambda pipe: self.trees.receive(pipe, release, self.live), client_half)
        self.live = release
        return transfer

    def tidy(self):
        self.trees.tidy(self.live, lambda: False)


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


@pytest.fixture
def write():
    def write(root, files):
        for name, data in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return root

    return write


@pytest.fixture
def app(tmp_path, write):
    return write(tmp_path / "app", {"artisan": "<?php"})


@pytest.fixture
def snapshot():
    def snapshot(root):
        """Mode and content of everything under a directory, read without any of our code."""
        found = {}
        for directory, directories, files in os.walk(root):
            for path in (Path(directory, name) for name in directories + files):
                mode = path.lstat().st_mode
                data = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
                found[str(path.relative_to(root))] = (mode, data)
        return found

    return snapshot


@pytest.fixture
def git():
    def git(directory, *arguments):
        options = ["-c", "user.name=Zoë", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
        done = subprocess.run(["git", *options, *arguments], cwd=directory, check=True, capture_output=True)
        return os.fsdecode(done.stdout).strip()

    return git


@pytest.fixture
def commit(git):
    def commit(directory, *init_options):
        git(directory, "init", "-q", *init_options)
        git(directory, "add", "-A")
        git(directory, "commit", "-q", "-m", "Add café")
        return git(directory, "rev-parse", "HEAD")

    return commit
