"""A conversation with the agent on each host, over one SSH connection a host."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from deployer.client.hosts import Host, Hosts
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.protocol.failure import Failure, naming_host
from deployer.protocol.queues import CallByName

T = TypeVar("T")
R = TypeVar("R")


class HostFailure(Failure):
    """Its message names the host."""

    def __init__(self, host: str, message: str, fix: str = "", detail: str = "", **_: object) -> None:
        super().__init__(naming_host(host, message), fix, detail)


class Line:
    def __init__(self, host: Host, first: Future[Any]) -> None:
        self.host, self.roles, self._host, self._first = host.name, host.roles, host, first

    @property
    def is_started(self) -> bool:
        return self._host.session.is_started

    @property
    def has_ended(self) -> bool:
        return bool(self._host.ending)

    def call(self, name: str, /, **arguments: object) -> Any:
        return self._host.call(CallByName(name, arguments))

    def ask_app(self, question: str, /, **arguments: object) -> Any:
        return self.call("desk:ask_app", question=question, **arguments)

    def answer(self) -> Any:
        return self._first.result()


@contextmanager
def open_lines(project: Project, progress: Progress, first: str, /, **arguments: object) -> Iterator[list[Line]]:
    with Hosts(project, progress) as hosts:
        yield [Line(host, host.start(CallByName(first, arguments))) for host in hosts.each]


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(100)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False)  # Ctrl-C must not wait for a host.
