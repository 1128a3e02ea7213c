import os
import zlib
from pathlib import Path

import pytest

from lab import Lab, Project, core_set, images
from lab.snapshots import restore_or_build

SERVER_TESTS = Path(__file__).parent / "server"
KERNEL_TESTS = Path(__file__).parent / "kernel"
LONG_TESTS = ("test_first_use", "test_actions", "test_watching", "test_migration_kinds", "test_redis_cluster")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVER_TESTS in item.path.parents or "lab" in item.fixturenames:
            item.add_marker(pytest.mark.lab)
        if item.nodeid in core_set.TESTS:
            item.add_marker(pytest.mark.core)
        if KERNEL_TESTS in item.path.parents:
            item.add_marker(pytest.mark.kernel)
            item.add_marker(pytest.mark.stock)
    if "PYTEST_XDIST_WORKER" in os.environ:
        items.sort(key=turn)


def turn(item):
    """First the tests that need no image, which may still be building, and last the lab's own, which are short.

    The others are mixed, so that those that compute run beside those that wait, with the long ones in the first half.
    """
    if not item.get_closest_marker("lab"):
        return 0
    is_long = item.get_closest_marker("stock") or item.path.stem in LONG_TESTS
    return (item.path.stem == "test_lab") + zlib.crc32(item.nodeid.encode()) / 2**32 / (2 if is_long else 1)


@pytest.fixture(scope="session")
def image():
    """Should its build fail, the next test does not try again."""
    return images.image(images.chosen_laravel(), light=True)


@pytest.fixture
def lab(request, image):
    is_stock = request.node.get_closest_marker("stock") or os.environ.get("LAB_STOCK")
    with Lab(light=not is_stock) as lab:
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
def no_workers(project):
    project.configure({"workers": {"mode": "none"}})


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
def go_live(server, project, snapshots, tmp_path):
    """go_live() gives web1 serving HEAD as a first release by the product, with no workers yet.

    Tests with the same commit, deploy.toml and .env share one deploy. Only the site's directory is copied, so call it
    before changing anything else on the server.
    """

    def deploy():
        # Only one test deploys, and it must not differ from the others by a log or a warm cache.
        elsewhere = str(tmp_path / "first-deploy")
        project.run("deploy", env={"XDG_STATE_HOME": elsewhere, "XDG_CACHE_HOME": elsewhere}).expect(0)

    def go_live():
        assert project.config["hosts"] == ["web1"], "go_live() is for a project that deploys to web1 alone"
        inputs = [project.git("rev-parse", "HEAD"), project.config, server.read(f"{server.path}/shared/.env")]
        restore_or_build(server, snapshots, inputs, deploy)
        return server

    return go_live


@pytest.fixture
def live(go_live):
    """web1 serving the project's first commit, which the product deployed. It has no workers yet."""
    return go_live()


@pytest.fixture
def by_hand(server, project, snapshots):
    """web1 serving the project's first commit as the release `first`, which the product has never touched."""
    restore_or_build(server, snapshots, "by hand", lambda: project.release_by_hand(server, "first"))
    return server
