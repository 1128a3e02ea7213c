"""The commit that a stage gets when the command line names none: its branch, or what is live on another stage."""

from typing import TYPE_CHECKING

from deployer.client.hosts import ask_hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.events import Note
from deployer.protocol.failure import Failure

if TYPE_CHECKING:
    from deployer.protocol.site import ListedRelease, Releases

_FIT = ("passed", "unproven", "inherited")


def ref_to_deploy(
    project: Project, progress: Progress, ref: str | None, directory: str | None, from_stage: str | None
) -> str | None:
    if from_stage and (ref or directory):
        other = "--ref" if ref else "--dir"
        raise Failure(f"--from-stage and {other} name two different sources.", "Give one of them.")
    if from_stage:
        return _live_commit(project, progress, from_stage)
    if project.config.branch and not (ref or directory):
        return _tip_of_branch(project, progress, project.config.branch)
    return ref


def _live_commit(project: Project, progress: Progress, stage: str) -> str:
    """The commit that is live on every host of that stage."""
    from deployer.client.source import git
    from deployer.protocol.site import ListReleases

    if stage == project.stage:
        raise Failure(f"--from-stage and --stage both name {stage}.", "Name the stage to deploy to with --stage.")
    hosts = ask_hosts(project.of_stage(stage), Progress(), ListReleases())
    live = {host: _live_release(stage, host, releases) for host, releases in hosts.items()}
    commits = {host: release.commit or "" for host, release in live.items()}
    commit, release = next(iter(commits.values())), next(iter(live.values()))
    if len(set(commits.values())) > 1:
        raise Failure(
            f"The hosts of {stage} run different commits.",
            f"Deploy to {stage} again, or name the commit with --ref.",
            "\n".join(f"{host}: {commit[:8]}" for host, commit in commits.items()),
        )
    try:
        git.run(str(project.root), "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
    except Failure:
        raise Failure(
            f"{stage} runs {commit[:8]}, which is not in this repository.",
            "Run `git fetch` (in GitHub Actions: `fetch-depth: 0`). Whoever deployed it may have yet to push it.",
        ) from None
    unproven = ", with an incomplete proof" * any(each.status == "unproven" for each in live.values())
    progress.event("", Note(f"{commit[:8]} is live on {stage}{unproven}: {release.subject}"))
    return commit


def _live_release(stage: str, host: str, releases: "Releases") -> "ListedRelease":
    live = next((release for release in releases.releases if release.id == releases.current), None)
    fix = f"Deploy to {stage} first, or name the commit with --ref."
    if not releases.current:
        raise Failure(f"Nothing is live on {stage} ({host}).", fix)
    if not live or not live.commit:
        raise Failure(f"The commit of {releases.current}, which is live on {stage} ({host}), is not known.", fix)
    if live.status not in _FIT:
        raise Failure(
            f"{live.id} is live on {stage} ({host}), but has not passed: it is {live.status}.",
            f"If a deploy is running there, let it end. Otherwise: {fix[0].lower()}{fix[1:]}",
        )
    return live


def _tip_of_branch(project: Project, progress: Progress, branch: str) -> str:
    """The local branch, or origin's in a clone that has none, as a CI job's. Nothing is fetched."""
    from deployer.client.source import git

    root, local, remote = str(project.root), f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"
    listing = git.run(root, "for-each-ref", "--format=%(refname) %(objectname) %(upstream)", local, remote)
    found = {name: facts for name, *facts in (line.split(" ") for line in listing.splitlines())}
    ref = next((name for name in (local, remote) if name in found), None)
    if not ref:
        raise Failure(
            f"deploy.toml names the branch {branch}, which is not in this repository.",
            f"Check the name, and run `git fetch origin {branch}`. To deploy something else, name it with --ref.",
        )
    commit, upstream = found[ref]
    upstream = upstream or remote
    behind = int(git.run(root, "rev-list", "--count", "--ignore-missing", upstream, f"^{commit}", "--"))
    if behind:
        shown = upstream.removeprefix("refs/remotes/")
        raise Failure(
            f"Your {branch} lacks {behind} commit{'s' * (behind > 1)} of {shown}, so it is unclear which is meant.",
            f"Run `git pull` on {branch}, or choose with --ref {branch} or --ref {shown}.",
        )
    if git.run(root, "rev-parse", "--revs-only", "HEAD").strip() != commit:
        progress.event("", Note(f"Deploying the branch {branch}, at {commit[:8]}, and not what is checked out."))
    return commit
