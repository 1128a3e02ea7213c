import json
import subprocess
import sys
import zlib

import pytest

from deployer.client import bundle
from deployer.protocol.dump import DumpDatabase
from deployer.protocol.env import ReadEnv
from deployer.protocol.execute import RunScript
from deployer.protocol.plan import DescribeServer
from deployer.protocol.queues.status import ReadHost
from deployer.protocol.releasing import Deploy, Options


def files_of(request):
    return json.loads(zlib.decompress(bundle.payload(request)).decode().rpartition("\nstart(")[2][:-1])


@pytest.mark.parametrize(
    "first", [Deploy(Options()), ReadEnv(), DescribeServer(), DumpDatabase(""), RunScript(""), ReadHost(deep=False)]
)
def test_the_payload_holds_all_that_its_modules_import(tmp_path, first):
    files = files_of(first)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    modules = [name.removesuffix(".py").replace("/", ".") for name in files if name.endswith(".py")]
    assert "deployer.protocol.files.stream" in modules
    subprocess.run([sys.executable, "-E", "-S", "-c", f"import {', '.join(modules)}"], cwd=tmp_path, check=True)


def test_a_deploy_carries_nothing_that_only_other_tasks_need():
    assert not [name for name in files_of(Deploy(Options())) if "/queues/" in name or "env_swap" in name]
