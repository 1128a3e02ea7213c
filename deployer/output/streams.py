"""A remote command's output, passed on as it comes."""

from collections import defaultdict
from collections.abc import Mapping

from deployer.output.progress import Progress
from deployer.output.terminal import Terminal
from deployer.protocol import cuts
from deployer.protocol.events import Event, Output


class Streams(Progress):
    """Without `terminals`, it keeps the end of the output instead."""

    def __init__(self, terminals: Mapping[str, Terminal] | None, labelled: bool) -> None:
        super().__init__()
        self._terminals = terminals
        self._labelled = labelled
        self._kept: dict[tuple[str, str], cuts.Output] = defaultdict(cuts.Output)

    def event(self, host: str, event: Event) -> None:
        if not isinstance(event, Output):
            return
        if not self._terminals:
            self._kept[host, event.stream].add(event.text.encode())
            return
        text, terminal = event.text.removesuffix("\n"), self._terminals[event.stream]
        for line in text.split("\n") if self._labelled else [text]:
            terminal.line((f"{host} | " if self._labelled else "", "cyan"), line)

    def kept(self, host: str) -> dict[str, str]:
        return {stream: self._kept[host, stream].text() for stream in ("stdout", "stderr")}
