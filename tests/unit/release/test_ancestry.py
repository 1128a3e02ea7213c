"""Which commit a stage gets, and what deploying it would take away, in real repositories."""

import subprocess

import pytest

from deployer.client import stages
from deployer.client.source.ancestry import Ancestry
from deployer.config.load import load
from deployer.output.progress import Progress
from deployer.protocol.ancestry import FindRemoved
from deployer.protocol.failure import Failure
from deployer.protocol.site import ListedRelease, Releases
from lab.client import client_environment

# `change FILE LINE TEXT` commits one changed line, with TEXT as its subject.
START = """
change() { sed -i "$2s/.*/$3/" "$1"; git commit -qam "$3"; }
git init -qb main; mkdir app; seq 30 > app/a; seq 30 > 'app/b *'; seq 30 > outside; git add .; git commit -qm start
"""
HOTFIX = "git checkout -qb live; change app/a 5 fix1; change 'app/b *' 5 fix2; git checkout -q main; "


@pytest.fixture
def sh(tmp_path):
    (tmp_path / "repo").mkdir()

    def sh(script):
        env = client_environment(tmp_path)
        return subprocess.check_output(["bash", "-ec", script], cwd=tmp_path / "repo", env=env, text=True).strip()

    return sh


@pytest.mark.parametrize(
    ("history", "lacking"),
    [
        ("git branch live; change app/a 1 next", []),
        ("git branch live; for n in $(seq 110); do change app/a 1 next$n; done", []),
        (HOTFIX + "change app/a 20 next", ["fix2", "fix1"]),
        (HOTFIX + "true", ["fix2", "fix1"]),
        (HOTFIX + "change app/a 5 another", ["fix2", "fix1"]),
        (HOTFIX + "change app/a 20 next; git merge -q --no-edit live", []),
        (HOTFIX + "change app/a 7 next; git cherry-pick live~ live; change app/a 5 later", []),
        (HOTFIX + "change app/a 20 next; git cherry-pick live~", ["fix2"]),
        (HOTFIX + "change app/a 7 next; git merge -q --squash live; git commit -qm one; change app/a 5 later", []),
        (HOTFIX + "git checkout -q live -- app; echo x > app/c; git add .; git commit -qm byhand", []),
        ("change app/a 1 typo; git branch live; git commit -q --amend -m reworded", []),
        (
            "git checkout -qb live; git commit -q --allow-empty -m empty; change outside 1 docs; git checkout -q main",
            [],
        ),
        ("git checkout -qb live; change app/a 5 x; git revert --no-edit @; git checkout -q main; change app/a 9 y", []),
        ("git branch -m live; git checkout -q --orphan main; change app/a 1 anew", ["start"]),
    ],
)
def test_only_a_change_that_is_live_and_lacking_is_refused(sh, tmp_path, history, lacking):
    sh(f"{START}{history}; git config diff.noprefix true; git config color.ui always")
    ancestry = Ancestry(sh("git rev-parse main"), [str(tmp_path), str(tmp_path / "repo/app")])
    removed = ancestry.removed(FindRemoved(sh("git rev-parse live"), ""))
    assert removed.unknown == ""
    assert [line.split()[1] for line in (removed.refusal.detail.splitlines() if removed.refusal else [])] == lacking


def test_a_whole_clone_knows_that_it_lacks_a_commit_and_a_shallow_one_does_not(sh, tmp_path):
    sh(f"{START}{HOTFIX} change app/a 20 next; git clone -q --single-branch file://$PWD ../whole")
    sh("git clone -q --depth 1 file://$PWD ../shallow")
    main, live = sh("git rev-parse main"), FindRemoved(sh("git rev-parse live"), "Stop the bleeding")
    refusal = Ancestry(main, [str(tmp_path / "whole")]).removed(live).refusal
    assert "git fetch" in refusal.fix and "Stop the bleeding" in refusal.detail
    for ancestry, why in (Ancestry(main, [str(tmp_path / "shallow")]), "shallow"), (Ancestry(None, ["."]), "not in"):
        assert ancestry.removed(live).refusal is None and why in ancestry.removed(live).unknown


@pytest.fixture
def project(sh, tmp_path):
    sh(f"{START}git branch stable; git clone -q . ../clone")
    stages = '[stages.production]\nbranch = "stable"\n[stages.staging]\n'
    (tmp_path / "clone/deploy.toml").write_text(f'path = "/srv/app"\nhosts = ["a", "b"]\n{stages}')
    return load(tmp_path / "clone/deploy.toml", "production")


@pytest.mark.parametrize(
    ("clone", "expected"),
    [
        ("git commit --allow-empty -m x", "origin/stable"),
        ("git checkout stable; git commit --allow-empty -m x; git checkout main; git tag stable", "heads/stable"),
        ("git checkout -b stable main; git commit --allow-empty -m x; git branch -dr origin/stable", "stable"),
        ("git checkout stable; git commit --allow-empty -m x; git push; git reset @~", "lacks 1 commit of origin/"),
        ("git branch -dr origin/stable; git branch stable/old", "not in this repository"),
    ],
)
def test_a_stage_gets_its_branch_whatever_is_checked_out(sh, project, clone, expected):
    sh(f"cd ../clone; {clone}")
    assert stages.ref_to_deploy(project, Progress(), "v1", None, None) == "v1"
    assert stages.ref_to_deploy(project.of_stage("staging"), Progress(), None, None, None) is None
    if " " in expected:
        with pytest.raises(Failure, match=expected):
            stages.ref_to_deploy(project, Progress(), None, None, None)
    else:
        tip = sh(f"git -C ../clone rev-parse {expected}")
        assert stages.ref_to_deploy(project, Progress(), None, None, None) == tip


@pytest.mark.parametrize(
    ("second", "refusal"),
    [
        ({"status": "unproven"}, None),
        ({"status": "failed"}, "has not passed"),
        ({"status": "unfinished"}, "has not passed"),
        ({"commit": None}, "is not known"),
        ({"commit": "f" * 40}, "different commits"),
    ],
)
def test_only_a_commit_that_passed_on_every_host_is_promoted(sh, project, monkeypatch, second, refusal):
    commit = sh("git rev-parse HEAD")
    fields = dict.fromkeys(ListedRelease.__dataclass_fields__) | {"id": "1", "status": "passed", "commit": commit}
    hosts = {"a": fields, "b": fields | second}
    answers = {host: Releases("1", [ListedRelease(**each)], None) for host, each in hosts.items()}
    monkeypatch.setattr(stages, "ask_hosts", lambda *_: answers)  # A stand-in for the servers.
    if refusal:
        with pytest.raises(Failure, match=refusal):
            stages.ref_to_deploy(project, Progress(), None, None, "staging")
    else:
        assert stages.ref_to_deploy(project, Progress(), None, None, "staging") == commit
