import json
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from deployer.remote import bundle

AGENT = Path(bundle.__file__).parents[1] / "agent"


def files_of(operation):
    return json.loads(zlib.decompress(bundle.payload(operation)).decode().rpartition("\nstart(")[2][:-1])


def test_the_payload_holds_all_that_its_modules_import(tmp_path):
    files = files_of("sequence:deploy")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    modules = [name.removesuffix(".py").replace("/", ".") for name in files if name.endswith(".py")]
    assert "deployer.protocol.files.stream" in modules
    subprocess.run([sys.executable, "-E", "-S", "-c", f"import {', '.join(modules)}"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("extra", sorted({file.stem for file in (AGENT / "extras").glob("[a-z]*.py")}))
def test_an_extra_travels_only_with_its_own_operations(extra):
    assert f"deployer/agent/extras/{extra}.py" in files_of(f"extras.{extra}:any")
    assert not [name for name in files_of("sequence:deploy") if f"extras/{extra}" in name]
