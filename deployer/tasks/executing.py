"""The tasks that run something in the live release."""

import shlex
from typing import TYPE_CHECKING

from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, command
from deployer.tasks.words import Words, words_of

if TYPE_CHECKING:
    from deployer.protocol.calls import Request
    from deployer.protocol.execute import Exit

_ALL = "On every host. Default: the first."


@command(changes=True, rest="line", line="What follows `php artisan`, such as: migrate --force", all=_ALL)
def artisan(call: Call, line: Words | str, all: bool = False) -> int:
    """Run an artisan command in the live release."""
    from deployer.client import conversation
    from deployer.protocol.execute import RunArtisan

    request = RunArtisan(artisan_words(words_of(line)))
    if conversation.is_possible() and not call.json and not (all and len(call.project.config.hosts) > 1):
        return conversation.hold(call.project.on_first_host, request).code
    return _execute(call, all, request)


def artisan_words(given: list[str]) -> list[str]:
    """No command's name has a space, so a first word that has one is a command line in quotes."""
    first = given[0]
    try:
        return shlex.split(first if "'" in first or '"' in first else first.replace("\\", "\\\\")) + given[1:]
    except ValueError:
        raise Failure("The artisan command has a quote that is never closed.", "Close it.") from None


@command(changes=True, positional=["script"], script="Commands for `bash -euo pipefail`.", all=_ALL)
def run(call: Call, script: str, all: bool = False) -> int:
    """Run a shell command in the live release."""
    from deployer.protocol.execute import RunScript

    return _execute(call, all, RunScript(script))


@command(changes=True)
def shell(call: Call) -> int:
    """Open a shell in the live release, on the first host or the one that --only names."""
    from deployer.transport.connect import interactive

    config = call.project.config
    # The login starts in the home directory.
    live = shlex.quote(f"{config.path.removeprefix('~/')}/current")
    return interactive(
        config.hosts[0].ssh,
        f"cd {live} && exec $SHELL -l",
        config=call.project.ssh_config,
        timeout=config.ssh.timeout,
        choice=config.ssh.transport,
    )


def _execute(call: Call, everywhere: bool, request: "Request[Exit]") -> int:
    from deployer.client.hosts import HostFailure, ask_hosts
    from deployer.output.streams import Streams

    project = call.project if everywhere else call.project.on_first_host
    hosts = project.config.hosts
    streams = Streams(None if call.json else {"stdout": call.stdout, "stderr": call.stderr}, labelled=len(hosts) > 1)

    def described(ends: "dict[str, Exit]") -> list[dict[str, object]]:
        return [{"host": host, **vars(end), **streams.kept(host)} for host, end in ends.items()]

    try:
        results = ask_hosts(project, streams, request)
    except HostFailure as failure:
        return call.fail(failure, described(failure.answers))
    call.print_json({"hosts": described(results)})
    return max(end.code for end in results.values())
