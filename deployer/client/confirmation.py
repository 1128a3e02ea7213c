"""A stage that must not be changed by a slip."""

import sys

from deployer.config.load import Project
from deployer.output.terminal import Terminal
from deployer.protocol.failure import Failure


def require(project: Project, task: str, given: str | None, may_ask: bool) -> None:
    word = project.stage or "yes"
    if not project.config.confirm:
        return
    if given is None and may_ask:
        hosts = ", ".join(host.ssh for host in project.config.hosts)
        question = f"`{task}` is about to change {project.config.path} on {hosts}.\nType {word} to go on: "
        given = Terminal(sys.stderr).ask(question)
    if given != word:
        fix = f"Type {word} when asked, or add --confirm {word}." if may_ask else f"Pass confirm={word!r}."
        raise Failure(f"`{task}` needs confirmation here. Nothing was changed.", fix)
