"""The one way to call the agents. The client decides nothing for them: it passes their notices on."""

import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from deployer.client import stage_sites
from deployer.client.session import Session
from deployer.config.load import Project
from deployer.output import identity
from deployer.output.progress import Progress
from deployer.protocol.calls import CANCEL, CLIENT, GO, LEFT, Answer, Ask, Call, Hello, Post, Ready, Request
from deployer.protocol.cuts import tail
from deployer.protocol.events import Event, Output
from deployer.protocol.failure import Failure, Problem, naming_host

T = TypeVar("T")
R = TypeVar("R")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OUTPUTS_IN_FLIGHT = 4
_INTERRUPTED = (
    "Interrupted. Before the switch the servers clean up; after it they finish, or roll back. "
    "Interrupt again to leave them to it."
)
_LOST_FIX = "A server cleans up, or finishes or rolls back, by itself. See what is live with `invoke verify --wait 60`."


class HostFailure(Failure):
    """A call that has no answer. Its message names the host."""

    def __init__(self, host: str, problem: Problem, may_have_switched: bool = False) -> None:
        super().__init__(naming_host(host, problem.message), problem.fix, problem.detail)
        self.problem, self.may_have_switched = problem, may_have_switched
        self.answers: dict[str, Any] = {}  # Those of the other hosts.


class Host:
    """Calls from several threads share one round trip."""

    def __init__(self, session: Session, roles: Sequence[str]) -> None:
        self.name, self.roles, self.session = session.host, roles, session
        self.ending: HostFailure | None = None  # Once it can answer no more.
        self._calls: deque[Future[Any]] = deque()
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._calls)

    def call(self, request: Request[T]) -> T:
        return self.start(request).result()

    def start(self, request: Request[T]) -> Future[T]:
        call: Future[T] = Future()
        with self._lock:
            if self.ending:
                call.set_exception(self.ending)
            else:
                self._calls.append(call)
                self.session.link.emit(Call(request))
        return call

    def answer(self, answer: Answer) -> None:
        if self.ending:
            return
        if answer.problem:
            self._calls.popleft().set_exception(HostFailure(self.name, answer.problem, answer.may_have_switched))
        else:
            self._calls.popleft().set_result(answer.value)

    def end(self, problem: Problem, may_have_switched: bool = False) -> None:
        self.session.link.close_pipe()
        with self._lock:
            self.ending = self.ending or HostFailure(self.name, problem, may_have_switched)
            while self._calls:
                self._calls.popleft().set_exception(self.ending)


class Hosts:
    """One connection to each of the project's hosts. The logins begin at once."""

    def __init__(self, project: Project, progress: Progress) -> None:
        self._progress = progress
        self._inbox: queue.SimpleQueue[tuple[str, object]] = queue.SimpleQueue()
        self._room_for_output = threading.Semaphore(_OUTPUTS_IN_FLIGHT)
        self._answerers: dict[type, Future[Callable[[Any], object]]] = {}
        self._asked: set[str] = set()
        self._ready: set[str] = set()
        self._left: set[str] = set()
        self._is_joint = self._is_cancelled = self._is_closed = False
        self.each = [Host(Session(project, host.ssh, self._receive), host.roles) for host in project.config.hosts]
        config, by, stages = project.for_servers(), identity.describe(), stage_sites.names(project)
        for host in self.each:
            host.session.start(Hello(config, host.name, by, project.is_partial, stages))
        threading.Thread(target=self._relay, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        for host in self.each:
            host.session.close()

    def call(self, request: Request[T]) -> dict[str, T]:
        """Each host's answer. The first host that has none is the failure."""
        calls = self.start(request)
        if failure := first_failure(self.wait(calls)):
            done = failure.answers = {name: call.result() for name, call in calls.items() if not call.exception()}
            failure.message += f" It was done on {', '.join(done)}." * bool(done and request.is_change)
            raise failure
        return {name: call.result() for name, call in calls.items()}

    def start(self, request: Request[T]) -> dict[str, Future[T]]:
        calls = {host.name: host.start(request) for host in self.each}
        self._is_joint = request.is_joint
        return calls

    def wait(self, calls: Mapping[str, Future[T]], careful: bool = False) -> dict[str, T | HostFailure]:
        """With `careful`, the first Ctrl-C or SIGTERM cancels and goes on waiting, and the second leaves."""
        with self._catching_signals(careful):
            return {name: _outcome(call) for name, call in calls.items()}

    def answer_with(self, kind: type[Request[T]], answer: Callable[[Any], T]) -> None:
        """For a request that the hosts make of the client. One that came earlier has waited for this."""
        self._answerers.setdefault(kind, Future()).set_result(answer)

    def post(self, name: str, data: object = None, sender: str = CLIENT) -> None:
        for host in self.each:
            if host.name != sender:
                host.session.link.emit(Post(name, sender, data))

    def cancel(self, why: str) -> None:
        """The hosts clean up or go back, unless all of them have been told to switch."""
        self._is_cancelled = True
        self.post(CANCEL, why)

    def _receive(self, host: str, message: object) -> None:
        if isinstance(message, Output):  # A command that prints faster than we can show it has to wait.
            self._room_for_output.acquire()
        self._inbox.put((host, message))

    def _relay(self) -> None:
        hosts = {host.name: host for host in self.each}
        try:
            while not self._is_closed:
                # Before the inbox is read: a link ends just after its last message.
                lost = [host for host in self.each if host.session.is_started and host.session.link.lost]
                try:
                    name, message = self._inbox.get(timeout=0.1)
                except queue.Empty:
                    for host in lost:
                        self._lose(host, f"The connection to {host.name} was lost, or its agent was killed.")
                else:
                    self._handle(hosts[name], message) if name else self._interrupt()
                self._say_who_left()
        except Exception as error:  # Nobody may be left waiting for an answer.
            for host in self.each:
                host.end(Failure.of(error).as_problem(), may_have_switched=self._is_joint)

    def _handle(self, host: Host, message: object) -> None:
        match message:
            case Post():
                self.post(message.name, message.data, host.name)
            case Ready():
                self._ready.add(host.name)
                if self._ready.issuperset(message.wave):
                    self.post(GO, message.wave)
            case Ask() if message.name not in self._asked:
                self._asked.add(message.name)
                threading.Thread(target=self._answer, args=(message,), daemon=True).start()
            case Answer():
                host.answer(message)
            case Failure():  # From the session, which could not start the agent.
                host.end(message.as_problem())
            case Event():
                self._progress.event(host.name, message)
                if isinstance(message, Output):
                    self._room_for_output.release()

    def _answer(self, ask: Ask) -> None:
        answer = self._answerers.setdefault(type(ask.request), Future()).result()
        self.post(ask.name, answer(ask.request))

    def _say_who_left(self) -> None:
        for host in self.each if self._is_joint else ():
            if not host.is_busy and host.name not in self._left:
                self._left.add(host.name)
                host.session.link.close_pipe()
                self.post(LEFT, None, host.name)

    def _interrupt(self) -> None:
        for host in self.each if self._is_cancelled else ():
            self._lose(host, f"We left before {host.name} was done.")
        if not self._is_cancelled:
            self.cancel("Interrupted before every host had switched.")
            self._progress.say(_INTERRUPTED)

    def _lose(self, host: Host, message: str) -> None:
        if not host.ending:
            detail = tail(host.session.complaints()) if host.session.is_started and host.is_busy else ""
            fix = _LOST_FIX if self._is_joint else "Check the network, and try again."
            host.end(Problem(message, fix, detail), may_have_switched=self._is_joint)

    @contextmanager
    def _catching_signals(self, careful: bool) -> Iterator[None]:
        may_catch = careful and threading.current_thread() is threading.main_thread()
        numbers = _STOP_SIGNALS if may_catch else ()
        before = {number: signal.signal(number, lambda *_: self._inbox.put((CLIENT, None))) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _outcome(call: Future[T]) -> T | HostFailure:
    while True:
        try:
            return call.result(0.1)  # A signal that another thread took is handled only when this one runs.
        except HostFailure as failure:
            return failure
        except TimeoutError:
            continue


def first_failure(outcomes: Mapping[str, object]) -> HostFailure | None:
    """One that is a host's own, before one that only followed from it."""
    failures = [outcome for outcome in outcomes.values() if isinstance(outcome, HostFailure)]
    return min(failures, key=lambda failure: failure.problem.elsewhere, default=None)


def ask_hosts(project: Project, progress: Progress, request: Request[T]) -> dict[str, T]:
    """For a task that makes one call."""
    with Hosts(project, progress) as hosts:
        return hosts.call(request)


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(100)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False)  # Ctrl-C must not wait for a host.
