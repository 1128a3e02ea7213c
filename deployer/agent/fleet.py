"""How the hosts of one run keep in step. Each posts named notices; the client passes them on to the others."""

from __future__ import annotations

import threading
from typing import Any, Sequence

from .failure import Failure
from .link import Link
from .wire import Message

CLIENT = ""
FAILED, LEFT, CANCEL = "failed", "left", "cancel"


class Stopped(Failure):
    """This host stops for a cause that lies elsewhere."""


class Fleet:
    """Until `commit`, any trouble stops this host. After it, only another host's failure does: if the client or a
    host vanishes, this one goes on alone. After `retreat`, nothing stops it.
    """

    def __init__(self, link: Link, me: str, hosts: Sequence[str]) -> None:
        self.me, self.hosts = me, list(hosts)
        self.committed = False
        self._retreating = False
        self._link = link
        self._board: dict[str, dict[str, Any]] = {}
        self._changed = threading.Condition()

    def commit(self) -> None:
        self.committed = True

    def retreat(self) -> None:
        self.committed = self._retreating = True

    def on_post(self, post: Message) -> None:
        with self._changed:
            self._board.setdefault(post["name"], {})[post["host"]] = post["data"]
            self._changed.notify_all()
        if self.trouble():
            self._link.close_pipe()

    def post(self, name: str, data: object = None) -> None:
        self.on_post({"name": name, "host": self.me, "data": data})
        self._link.emit("post", name=name, host=self.me, data=data)

    def wait(self, name: str, among: Sequence[str]) -> dict[str, Any]:
        """What those hosts posted under `name`, in their order. Hosts that are out of reach are left out."""
        with self._changed:
            while True:
                self.check()
                posted, left = self._board.get(name, {}), self._board.get(LEFT, {})
                if self._link.lost or all(host in posted or host in left for host in among):
                    return {host: posted[host] for host in among if host in posted}
                self._changed.wait(0.1)

    def meet(self, name: str, data: object = None, among: Sequence[str] | None = None) -> dict[str, Any]:
        self.post(name, data)
        return self.wait(name, self.hosts if among is None else among)

    def ask_client(self, name: str, data: object = None) -> Any:
        """The client's answer, or None when it is gone."""
        self._link.emit("ask", name=name, data=data)
        return self.wait(name, [CLIENT]).get(CLIENT)

    def check(self) -> None:
        trouble = self.trouble()
        if trouble:
            raise Stopped(trouble)

    def trouble(self) -> str:
        """Why this host should stop now, if it should."""
        if self._retreating:
            return ""
        with self._changed:
            failed = [host for host in self._board.get(FAILED, {}) if host != self.me]
            left, cancelled = list(self._board.get(LEFT, {})), self._board.get(CANCEL, {}).get(CLIENT)
        if failed:
            return f"Stopped because {failed[0]} failed."
        if self.committed:
            return ""
        if cancelled:
            return str(cancelled)
        if left:
            return f"Stopped because {left[0]} is out of reach."
        return "The client went away before the switch." if self._link.lost else ""
