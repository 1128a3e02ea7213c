import os
from pathlib import Path

import pytest

from lab import Lab, Project
from lab.snapshots import restore_or_build

SERVER_TESTS = Path(__file__).parent / "server"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVER_TESTS in item.path.parents or "lab" in item.fixturenames:
            item.add_marker(pytest.mark.lab)


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def server(lab):
    """web1, with a shared/.env and no release."""
    return lab.fleet(1)[0]


@pytest.fixture
def project(lab, tmp_path):
    """The app in a git repository, set to deploy to web1."""
    project = Project(tmp_path, lab)
    yield project
    project.close()


@pytest.fixture
def servers(lab, project):
    """servers(n) gives web1 to webN, and makes them the project's hosts."""

    def servers(count):
        fleet = lab.fleet(count)
        project.configure({"hosts": [server.name for server in fleet]})
        return fleet

    return servers


@pytest.fixture(scope="session")
def snapshots(tmp_path_factory):
    """A directory that all the processes of one test run share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def live(server, project, snapshots):
    """web1 serving the project's first commit, which the product deployed. It has no workers yet."""
    restore_or_build(server, snapshots / "live.tar", lambda: project.run("deploy").expect(0))
    return server


@pytest.fixture
def by_hand(server, project, snapshots):
    """web1 serving the project's first commit as the release `first`, which the product has never touched."""
    restore_or_build(server, snapshots / "by-hand.tar", lambda: project.release_by_hand(server, "first"))
    return server
