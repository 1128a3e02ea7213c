"""The bounds on carried assets. The record of sources is a stand-in: these assets were built on the server."""

import os
from types import SimpleNamespace

from deployer.agent.site.paths import Site
from deployer.agent.web import assets

BUILT_ON_THE_SERVER = SimpleNamespace(owns=lambda release, directory: [])


def release(root, name, moment):
    (root / f"releases/{name}/assets").mkdir(parents=True)
    for path in ".env", f"assets/{name}.js":
        (root / "releases" / name / path).write_text("12345")
        os.utime(root / "releases" / name / path, (moment, moment))


def carried(root, names):
    for moment, name in enumerate(names):
        release(root, name, moment)
        assets.carry(Site(str(root)), BUILT_ON_THE_SERVER, list(reversed(names[:moment])), name, ["assets"])
    return "".join(sorted(path.stem for path in (root / f"releases/{names[-1]}/assets").iterdir()))


def test_only_the_last_three_releases_assets_are_carried(tmp_path):
    assert carried(tmp_path, "abcdef") == "cdef"


def test_the_oldest_assets_go_first_when_room_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(assets, "MOST_BYTES", 12)
    assert carried(tmp_path, "abcd") == "bcd"
