import os

import pytest

from tests.kernel.recordings import EXPECTED, SNAPSHOTS, check
from tests.server.queue_tools import doctor

RECORD = """
import sys
from pydantic import TypeAdapter
from deployer.config.load import load
from deployer.output.progress import Progress
from deployer.protocol.queues.snapshot import Snapshot
from deployer.client import queues

snapshot = queues.snapshot(load(None, None, []), Progress(), deep=True)
sys.stdout.buffer.write(TypeAdapter(Snapshot).dump_json(snapshot, indent=1, exclude_defaults=True) + b"\\n")
"""


@pytest.fixture
def machine(lab):
    """web1, with a kernel of its own and no release."""
    return lab.boot(own_kernel=True)


@pytest.fixture
def diagnosed(project):
    """diagnosed(name) checks doctor against EXPECTED[name]. With LAB_RECORD set, it also saves the snapshot."""

    def diagnosed(name):
        found = doctor(project)
        check(found, *EXPECTED[name])
        if os.environ.get("LAB_RECORD"):
            (SNAPSHOTS / f"{name}.json").write_text(project.run("-c", RECORD, program="python").expect(0).stdout)
        return found

    return diagnosed
