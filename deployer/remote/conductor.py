"""Running one operation on every host at once. The client decides nothing: it passes the hosts' notices on."""

import queue
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, Self

from deployer.agent.commands import tail
from deployer.agent.failure import Failure
from deployer.agent.fleet import CANCEL, CLIENT, GO, LEFT
from deployer.agent.wire import Message
from deployer.config.load import Project
from deployer.output.progress import Progress
from deployer.remote import bundle, identity
from deployer.remote.session import Session

_OUTPUTS_IN_FLIGHT = 4
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_INTERRUPTED = (
    "Interrupted. Before the switch the servers clean up; after it they finish, or roll back. "
    "Interrupt again to leave them to it."
)


class Conductor:
    """A host's result is the operation's own, or holds a `problem`; `lost` marks one whose state is unknown."""

    def __init__(self, project: Project, progress: Progress, operation: str, arguments: Message | None = None) -> None:
        self.results: dict[str, Message] = {}
        self._progress = progress
        self._events: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()
        self._asked: set[str] = set()
        self._ready: set[str] = set()
        self._is_cancelled = False
        self._room_for_output = threading.Semaphore(_OUTPUTS_IN_FLIGHT)
        self.sessions = {host.ssh: Session(project, host.ssh, self._receive) for host in project.config.hosts}
        request = {
            "operation": operation,
            "arguments": arguments or {},
            "config": project.config.model_dump_json(),
            "is_partial": project.is_partial,
            "by": identity.describe(),
        }
        agent: Future[bytes] = Future()
        for session in self.sessions.values():
            session.start(request, agent)
        agent.set_result(bundle.payload(operation))  # While the hosts connect.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for session in self.sessions.values():
            session.close()

    def post(self, name: str, data: object = None, host: str = CLIENT) -> None:
        for session in self.sessions.values():
            if session.host != host:
                session.link.emit("post", name=name, host=host, data=data)

    def cancel(self, why: str) -> None:
        """The hosts clean up or go back, unless all of them have been told to switch."""
        self._is_cancelled = True
        self.post(CANCEL, why)

    def finish(self, answer: Callable[[Any], object] | None = None, careful: bool = False) -> dict[str, Message]:
        """Wait for every result. `answer` serves a host's question, once for all who ask it.

        With `careful`, the first Ctrl-C or SIGTERM cancels and goes on waiting, and the second leaves.
        """
        with self._catching_signals(careful):
            while len(self.results) < len(self.sessions):
                # Before the queue is read: a link ends just after its last event.
                lost = [session for session in self._running() if session.is_started and session.link.lost]
                try:
                    host, event = self._events.get(timeout=0.1)
                except queue.Empty:
                    for session in lost:
                        self._lose(session, f"The connection to {session.host} was lost, or its agent was killed.")
                else:
                    self._handle(host, event, answer)
        return {host: self.results[host] for host in self.sessions}

    def _receive(self, host: str, event: Message) -> None:
        if event["event"] == "output":  # A command that prints faster than we can show it has to wait.
            self._room_for_output.acquire()
        self._events.put((host, event))

    def _running(self) -> list[Session]:
        return [session for session in self.sessions.values() if session.host not in self.results]

    def _handle(self, host: str, event: Message, answer: Callable[[Any], object] | None) -> None:
        match event["event"]:
            case "post":
                self.post(event["name"], event["data"], host)
            case "ready":
                self._ready.add(host)
                if self._ready.issuperset(event["wave"]):
                    self.post(GO, event["wave"])
            case "ask" if answer and event["name"] not in self._asked:
                self._asked.add(event["name"])
                threading.Thread(target=lambda: self.post(event["name"], answer(event["data"])), daemon=True).start()
            case "output":
                self._progress.event(host, event)
                self._room_for_output.release()
            case "result":
                self._end(host, event["result"])
            case "unreachable":
                self._end(host, {"problem": vars(event["failure"])})
            case "signal" if self._is_cancelled:
                for session in self._running():
                    self._lose(session, f"We left before {session.host} was done.")
            case "signal":
                self.cancel("Interrupted before every host had switched.")
                self._progress.say(_INTERRUPTED)
            case _:
                self._progress.event(host, event)

    def _lose(self, session: Session, message: str) -> None:
        fix = (
            "A server cleans up, or finishes or rolls back, by itself. See what is live with `invoke verify --wait 60`."
        )
        detail = tail(session.complaints()) if session.is_started else ""
        self._end(session.host, {"problem": vars(Failure(message, fix, detail)), "lost": True})

    def _end(self, host: str, result: Message) -> None:
        self.results.setdefault(host, result)
        self.sessions[host].link.close_pipe()
        self.post(LEFT, None, host)

    @contextmanager
    def _catching_signals(self, careful: bool) -> Iterator[None]:
        before = {}
        with suppress(ValueError):  # Only the main thread may handle signals.
            for number in _STOP_SIGNALS if careful else ():
                before[number] = signal.signal(number, lambda *_: self._events.put((CLIENT, {"event": "signal"})))
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def ask_hosts(project: Project, progress: Progress, operation: str, **arguments: object) -> dict[str, Message]:
    """Each host's result of an operation that needs nothing more from the client."""
    with Conductor(project, progress, operation, arguments) as conductor:
        return conductor.finish()
