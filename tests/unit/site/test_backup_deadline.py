import os

import pytest

from deployer.agent.php.database import Source
from deployer.agent.site import backups


@pytest.mark.parametrize("script", ["exec sleep 60", "exec sleep 60 >&-", "exec yes"])
def test_a_dump_tool_that_never_ends_is_stopped_at_the_deadline(tmp_path, monkeypatch, script):
    tool = tmp_path / "sqlite3"  # A stand-in.
    tool.write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    source = Source("sqlite", "app.sqlite", [["main", "notes"]], *[""] * 9)
    with pytest.raises(backups.NoBackup, match=r"took more than 0\.2 s"):
        backups.take(str(tmp_path / "backups"), "1", source, 0.2)
    assert os.listdir(tmp_path / "backups") == []
