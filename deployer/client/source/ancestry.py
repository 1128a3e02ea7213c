"""What a deploy would take away: live commits, such as a hotfix, whose changes the commit to deploy lacks."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from deployer.client.source import git
from deployer.protocol.ancestry import ABBREVIATED, Ancestors, FindRemoved, Removed
from deployer.protocol.failure import Failure, Problem

_SENT_UNASKED = 100
_MOST_NAMED = 20
_MOST_PATHS = 500  # They go on git's command line.
_MEANT = "If it is meant to go, add --allow-older."
# Without context, so that the same change is recognised beside other neighbours. The rest overrides the user's config.
_PATCH = ("-p", "-U0", "--no-renames", "--no-color", "--no-ext-diff", "--no-textconv", "--full-index")


class Ancestry:
    def __init__(self, commit: str | None, directories: Sequence[str]) -> None:
        """The app's repository is the first of `directories` that has the commit."""
        self._commit, self._directories, self._repository = commit or "", directories, ""

    @cached_property
    def ancestors(self) -> Ancestors:
        for directory in self._directories if self._commit else ():
            self._repository = directory
            with suppress(Failure):
                newest = self._git("rev-list", f"--max-count={_SENT_UNASKED}", self._commit, "--").split()
                is_shallow = self._git("rev-parse", "--is-shallow-repository").strip() == "true"
                unknown = "this clone is shallow (in GitHub Actions, set `fetch-depth: 0`)" * is_shallow
                return Ancestors([name[:ABBREVIATED] for name in newest], unknown)
        return Ancestors([], "the source is not in a git repository")

    def removed(self, request: FindRemoved) -> Removed:
        if request.live[:ABBREVIATED] in self.ancestors.newest:
            return Removed()
        if self.ancestors.unknown:
            return Removed(unknown=self.ancestors.unknown)
        try:
            return Removed(self._refusal(request.live, request.subject))
        except Failure as failure:
            return Removed(unknown=(failure.detail or failure.message).splitlines()[0].rstrip("."))

    def _refusal(self, live: str, subject: str) -> Problem | None:
        found = self._git("cat-file", "--batch-check", stdin=f"{live}\n").split()
        if found[1:2] != ["commit"]:  # The clone is whole, so it would have any ancestor.
            return Problem(
                f"The live commit is not in this repository, so deploying {self._commit[:8]} would remove it.",
                f"Run `git fetch`, and merge it; whoever deployed it may have yet to push it. {_MEANT}",
                f"{live[:8]} {subject}",
            )
        lacking = self._lacking(found[0])
        if not lacking:
            return None
        more = [f"and {len(lacking) - _MOST_NAMED} more"] * (len(lacking) > _MOST_NAMED)
        return Problem(
            f"Deploying {self._commit[:8]} would remove what is live from {len(lacking)} "
            f"commit{'s' * (len(lacking) > 1)} that it does not contain.",
            f"Run `git merge {live[:8]}`, and deploy that. {_MEANT}",
            "\n".join(lacking[:_MOST_NAMED] + more),
        )

    def _lacking(self, live: str) -> list[str]:
        """A change that was cherry-picked, rebased, squashed or made again by hand is not lacking."""
        theirs, ours = f"{self._commit}..{live}", f"{live}..{self._commit}"
        changed = set(self._log(theirs, ["."], "--format=", "--name-only", "--relative", "-z").split("\0"))
        differing = self._git("diff", "--name-only", "--no-renames", "--relative", "-z", self._commit, live, "--", ".")
        paths = sorted(changed.intersection(differing.split("\0")) - {""})
        if not paths:
            return []
        paths = paths if len(paths) <= _MOST_PATHS else ["."]
        made = self._patches(self._log(ours, paths, "--format=commit %H", *_PATCH)).values()
        with suppress(Failure):  # Two histories may have no commit in common.
            squashed = self._patches(self._git("diff", *_PATCH, f"{self._commit}...{live}", "--", *paths))
            if all(patch in made for patch in squashed.values()):
                return []
        patches = self._patches(self._log(theirs, paths, "--format=commit %H", *_PATCH))
        lines = self._log(theirs, paths, "--format=%H %s (%an)").split("\n")[:-1]
        named = [line.split(" ", 1) for line in lines]
        return [f"{commit[:8]} {text}" for commit, text in named if patches.get(commit) not in made]

    def _patches(self, text: str) -> dict[str, str]:
        """For each commit, a name for its change."""
        pairs = (line.split() for line in self._git("patch-id", "--stable", stdin=text).splitlines())
        return {commit: patch for patch, commit in pairs}

    def _log(self, commits: str, paths: Sequence[str], *options: str) -> str:
        plain = ("--no-show-signature", "--no-merges", "--no-renames", "--no-follow", "--full-history")
        return self._git("log", *plain, *options, commits, "--", *paths)

    def _git(self, *arguments: str, stdin: str = "") -> str:
        return git.run(self._repository, *arguments, stdin=stdin, GIT_LITERAL_PATHSPECS="1")
