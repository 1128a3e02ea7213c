"""A conversation with the agent on each host, over one SSH connection a host."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from deployer.agent.failure import Failure, naming_host
from deployer.agent.link import CutOff
from deployer.config.load import Project
from deployer.config.models import Host
from deployer.output.progress import Progress
from deployer.remote.conductor import Conductor

T = TypeVar("T")
R = TypeVar("R")


class HostFailure(Failure):
    """Its message names the host."""

    def __init__(self, host: str, message: str, fix: str = "", detail: str = "", **_: object) -> None:
        super().__init__(naming_host(host, message), fix, detail)


class Line:
    """`call("survey:clock")` runs the function `clock` of deployer/agent/queues/survey.py.

    Calls from several threads share one round trip: the agent answers them in order.
    """

    def __init__(self, conductor: Conductor, host: Host) -> None:
        self.host, self.roles = host.ssh, host.roles
        self._conductor, self._link = conductor, conductor.sessions[host.ssh].link
        self._sending = threading.Lock()
        self._latest: threading.Event | None = None  # Set once the latest call has its answer.

    @property
    def is_started(self) -> bool:
        return self._conductor.sessions[self.host].is_started

    @property
    def has_ended(self) -> bool:
        return self.host in self._conductor.results

    def call(self, name: str, /, **arguments: object) -> Any:
        with self._sending:
            try:
                self._link.send({"name": name, "arguments": arguments})
            except CutOff:
                raise self._loss() from None
            earlier, answered = self._latest, threading.Event()
            self._latest = answered
        try:
            if earlier:
                earlier.wait()
            return self.answer()
        finally:
            answered.set()

    def ask_app(self, question: str, /, **arguments: object) -> Any:
        return self.call("desk:ask_app", question=question, **arguments)

    def answer(self) -> Any:
        try:
            reply, _ = self._link.receive()
        except CutOff:
            raise self._loss() from None
        if "problem" in reply:
            raise HostFailure(self.host, **reply["problem"])
        return reply["value"]

    def _loss(self) -> Failure:
        result = self._conductor.results.get(self.host, {})
        if "problem" in result and not result.get("lost"):
            return HostFailure(self.host, **result["problem"])
        return HostFailure(self.host, f"The connection to {self.host} was lost.", "Check the network, and try again.")


@contextmanager
def open_lines(project: Project, progress: Progress, first: str, /, **arguments: object) -> Iterator[list[Line]]:
    """Every host starts on the call `first` at once. Take its `answer` before making another."""
    opening = {"first": {"name": first, "arguments": arguments}}
    with Conductor(project, progress, "queues.desk:serve", opening) as conductor:
        threading.Thread(target=conductor.finish, daemon=True).start()
        yield [Line(conductor, host) for host in project.config.hosts]


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(100)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False)  # Ctrl-C must not wait for a host.
