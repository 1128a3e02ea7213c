"""How the hosts of one run keep in step. Each posts named notices; the client passes them on to the others."""

from __future__ import annotations

import threading
from typing import Any, Generic, Sequence, TypeVar

from ..protocol.calls import CANCEL, CLIENT, FAILED, GO, LEFT, SWITCHING, Ask, Post, Ready, Request
from ..protocol.failure import Failure
from ..protocol.link import Link

T = TypeVar("T")


class Notice(Generic[T]):
    """The name of a notice that carries a T."""

    def __init__(self, name: str) -> None:
        self.name = name


class Stopped(Failure):
    """This host stops for a cause that lies elsewhere."""


class Fleet:
    """Until the client has told the last wave of hosts to switch, any trouble stops this host. From then on it
    finishes without the client, and stops only for a host that failed or never switched. After `retreat`, nothing
    stops it.
    """

    def __init__(self, link: Link, me: str, hosts: Sequence[str]) -> None:
        self.me, self.hosts = me, list(hosts)
        self._cleared: set[str] = set()
        self._retreating = False
        self._link = link
        self._board: dict[str, dict[str, Any]] = {}
        self._changed = threading.Condition()

    @property
    def committed(self) -> bool:
        """Whether this host may have switched."""
        return self._retreating or self.me in self._cleared

    def commit(self, wave: Sequence[str] = (), is_routine: bool = False) -> None:
        """Wait for the client's word, which it gives to all at once when the wave (by default, every host) is ready.

        That is also how a network that dropped in silence shows. For a routine switch of one host, a heartbeat will do.
        """
        if is_routine and self.hosts == [self.me] and self._link.is_lively:
            self.on_post(Post(GO, CLIENT, self.hosts))
        else:
            self._link.emit(Ready(list(wave or self.hosts)))
        with self._changed:
            while not self.committed:
                self.check()
                self._changed.wait(0.1)
        self.post(SWITCHING)

    def retreat(self) -> None:
        self._retreating = True

    def stand_alone(self) -> None:
        """Before any transfer: answer for this host whatever becomes of the others, who may have failed already."""
        with self._changed:
            self.retreat()
            self._link.reopen_pipe()

    def on_post(self, post: Post) -> None:
        with self._changed:
            # Every host hears the client's notices in the same order, so all judge this one alike.
            if post.name == GO and not self.trouble():
                self._cleared.update(post.data)
            self._board.setdefault(post.name, {})[post.host] = post.data
            self._changed.notify_all()
            if self.trouble():
                self._link.close_pipe()

    def post(self, name: str) -> None:
        self.tell(Notice[None](name), None)

    def tell(self, notice: Notice[T], data: T) -> None:
        post = Post(notice.name, self.me, data)
        self.on_post(post)
        self._link.emit(post)

    def told(self, notice: Notice[T]) -> dict[str, T]:
        with self._changed:
            return dict(self._board.get(notice.name, {}))

    def posters(self, name: str) -> list[str]:
        return list(self.told(Notice[object](name)))

    def wait(self, name: str, among: Sequence[str]) -> list[str]:
        return list(self.hear(Notice[object](name), among))

    def hear(self, notice: Notice[T], among: Sequence[str]) -> dict[str, T]:
        """What those hosts have told, in their order, once all have. Hosts that are out of reach are left out."""
        with self._changed:
            while True:
                is_alone = self._link.lost  # Read first, so that `check` has seen the same loss.
                self.check()
                posted, left = self._board.get(notice.name, {}), self.posters(LEFT)
                if is_alone or all(host in posted or host in left for host in among):
                    return {host: posted[host] for host in among if host in posted}
                self._changed.wait(0.1)

    def meet(self, name: str, data: T = None, among: Sequence[str] | None = None) -> dict[str, T]:  # type: ignore[assignment]
        self.tell(Notice[T](name), data)
        return self.hear(Notice[T](name), self.hosts if among is None else among)

    def from_client(self, name: str, kind: type[T]) -> T:
        posted = self.hear(Notice[object](name), [CLIENT])[CLIENT]
        assert isinstance(posted, kind)
        return posted

    def ask_client(self, name: str, request: Request[T]) -> T | None:
        """The client's answer, or None when it is gone."""
        self._link.emit(Ask(name, request))
        return self.hear(Notice[T](name), [CLIENT]).get(CLIENT)

    def check(self) -> None:
        trouble = self.trouble()
        if trouble:
            raise Stopped(trouble)

    def trouble(self) -> str:
        """Why this host should stop now, if it should."""
        if self._retreating:
            return ""
        with self._changed:
            is_final = self.hosts[-1] in self._cleared
            failed = [host for host in self.posters(FAILED) if host != self.me]
            gone = [host for host in self.posters(LEFT) if not (is_final and host in self.posters(SWITCHING))]
            cancelled = self._board.get(CANCEL, {}).get(CLIENT)
        if failed:
            return f"Stopped because {failed[0]} failed."
        if cancelled and not is_final:
            return str(cancelled)
        if gone:
            return f"Stopped because {gone[0]} is out of reach."
        return "The client went away before every host had switched." if self._link.lost and not is_final else ""
