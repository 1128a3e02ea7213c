"""Moving every Octane instance to a release. Each wait yields what it is for, so that the proof can run it too."""

from __future__ import annotations

import signal
import time
from typing import TYPE_CHECKING, Callable, Generator, Iterator, Sequence
from urllib.parse import urlsplit

from ....protocol.failure import Failure
from ... import commands
from ...needs import web_config
from ...processes import privileges, procfs, restart
from ...processes.proof import drain_seconds
from ...processes.revive import Revival
from ...site.state import State
from .. import beacon, http
from . import instances, marks, nginx, setup
from .instances import FRANKENPHP, ROADRUNNER, SWOOLE, Instance

if TYPE_CHECKING:
    from ...context import Context

_IDLE_SECONDS = 15
_MOST_SHUNNED_SECONDS = 120
_MOST_CRASHES = 2


def follow_switch(context: Context, target: str, url: str | None, on_round: Callable[[], object]) -> None:
    move, said, began = Move(context, target, url), "", time.time()
    with context.step("octane") as step:
        for waiting in move.everything():
            on_round()
            if waiting != said and time.time() - began > 1:
                said = waiting
                context.status(waiting)
            time.sleep(0.02)
        step.summary = ", ".join(move.done) or "on it already"


class Move:
    def __init__(self, context: Context, target: str, url: str | None = None) -> None:
        self._context, self._site, self._target = context, context.site, target
        self._url = urlsplit(url or "http://localhost/up")
        self._back_in_use_at = 0.0
        self.done: list[str] = []
        self._look()

    def everything(self) -> Iterator[str]:
        # First those that serve nothing, so that they can stand in for the others.
        down = [each.name for each in self._instances.values() if not instances.is_listening(each.port)]
        for name in down:
            try:
                yield from self._come_up(name, on_target=False)
            except Failure:
                if len(down) == len(self._instances):
                    raise  # Otherwise the site serves, and the proof of the workers names this one.
        for instance in list(self._instances.values()):
            if instance.worker and instance.worker.release != self._target and not (yield from self._reload(instance)):
                yield from self.restart(instance.name)

    def _look(self) -> None:
        self._observation = self._context.census.look()
        self._instances = {each.name: each for each in instances.find(self._site, self._observation)}

    def _reload(self, instance: Instance) -> Generator[str, None, bool]:
        """Returns whether all its workers were then seen on the target."""
        assert instance.worker
        starter = instance.worker.process
        started_in = marks.reloads_from(self._site, starter)
        if not (started_in and setup.can_reload(self._site, instance, len(self._instances))):
            return False
        why_not = setup.what_needs_a_restart(*map(self._site.release, (started_in, self._target)))
        why_not = why_not or setup.stale_settings(self._context, starter, self._target)
        why_not = why_not or (yield from self._replace_workers(instance, starter))
        if why_not:
            self._context.note(f"{instance.name} is restarted instead of reloaded, since {why_not}.")
            return False
        self.done.append(f"reloaded {instance.name}")
        return True

    def _replace_workers(self, instance: Instance, starter: procfs.Process) -> Generator[str, None, str]:
        began, told = time.time(), set()
        seconds = drain_seconds(self._context, [])
        if instance.kind == ROADRUNNER:
            try:
                self._context.app(self._target).artisan("octane:reload", {"--server": ROADRUNNER})
            except Failure as failure:
                return f"its reload failed ({failure.message})"
        while not procfs.has_ended(starter):
            loaded = marks.loaded(self._site, starter, procfs.scan())
            old = [worker for worker, release in loaded if release != self._target]
            if any(worker.started > began for worker in old):
                return "a new worker loaded old code"
            # Each ends its request first. Swoole's own reload would give it only `max_wait_time` for that.
            for worker in (worker for worker in old if worker.key not in told and instance.kind == SWOOLE):
                told.add(worker.key)
                privileges.send(worker, signal.SIGTERM)
            # A worker shows its release only once it has booted, so look again after it has answered.
            booted = marks.loaded(self._site, starter, procfs.scan()) if not old and self._answers(instance) else []
            if {release for _, release in booted} == {self._target}:
                return ""
            if time.time() - began > seconds:
                return f"its workers were not replaced within {seconds:g} s"
            yield f"{instance.name} is replacing its workers"
        return "it stopped"

    def restart(self, name: str) -> Iterator[str]:
        """One instance, once the one before it takes requests again."""
        self._look()
        instance = self._instances.get(name)
        if instance and instance.worker and instances.is_listening(instance.port):
            why_not = setup.why_not_in_turn(self._site, instance, list(self._instances.values()))
            while time.time() < self._back_in_use_at and not why_not:
                yield "The web server is not using the restarted instance yet. With max_fails=0 it would at once"
            if why_not:
                gap = setup.gap(self._site, self._observation)
                said = f"Requests may have failed while {name} restarted, since {why_not}."
                self._context.note(f"{gap.message} {gap.fix}" if gap else said)
            yield from self._stop(instance, is_alone=bool(why_not))
        elif instance and instance.worker and instance.worker.release != self._target:
            restart.send(instance.worker)
        yield from self._come_up(name, instance)
        self.done.append(f"restarted {name}")

    def _stop(self, instance: Instance, is_alone: bool) -> Iterator[str]:
        """`octane:start` kills its server on SIGTERM, so the server goes first, at a moment with no request."""
        worker, server, deadline = instance.worker, instance.server, time.time() + _IDLE_SECONDS
        assert worker
        prefix = privileges.kill_prefix(worker.process)
        # Only FrankenPHP closes its port and then ends its requests. RoadRunner drops them.
        drains = prefix is not None and instance.kind == FRANKENPHP
        while True:
            # On SIGTERM Swoole may hang, and any one of its processes keeps the port open. Octane's own stop kills too.
            family = procfs.descendants(worker.process, procfs.scan()) if instance.kind == SWOOLE else []
            if drains or _is_idle(instance, 0.05):
                break
            if time.time() > deadline:
                self._context.note(
                    f"{instance.name} had connections all through {_IDLE_SECONDS} s, so requests may have been cut off."
                )
                break
            yield f"{instance.name} is answering requests"
        if server and prefix is not None:
            _signal_all(family or [server], signal.SIGKILL if family else signal.SIGTERM, prefix)
            if not (drains or is_alone) and _gets_a_connection(instance):
                self._context.note(
                    f"A request reached {instance.name} as it stopped. nginx sends a GET to another instance, but a "
                    f"POST fails. With APP_BASE_PATH={self._site.link} in its environment, a deploy can reload it."
                )
            deadline = time.time() + drain_seconds(self._context, [])
            while not procfs.has_ended(server) and time.time() < deadline:
                yield f"{instance.name} is stopping"
        if not restart.send(worker):
            raise Failure(f"{instance.name} could not be signalled.", "Run it as the deploy account.")

    def _come_up(self, name: str, gone: Instance | None = None, on_target: bool = True) -> Iterator[str]:
        """Until it answers. Its manager is asked to start it, if that has given up."""
        seconds, revival = self._context.config.workers.start_timeout, Revival(self._observation, self._context.note)
        slot = self._instances[name].slot if name in self._instances else None
        deadline, lives, why = time.time() + seconds + (slot.respawn_delay if slot else 0), set(), ""
        while not why:
            self._look()
            instance = self._instances.get(name)
            worker = instance.worker if instance else None
            if instance and worker and not (gone and gone.worker and gone.worker.process.key == worker.process.key):
                lives.update([worker.process.key] if worker.release == self._target else [])
                if (worker.release == self._target or not on_target) and self._answers(instance):
                    shunned = nginx.upstream(web_config.nginx_text(), instance.port).shunned_seconds
                    # nginx counts in whole seconds.
                    self._back_in_use_at = time.time() + min(shunned + 1, _MOST_SHUNNED_SECONDS) if shunned else 0
                    return
            why = revival.press(self._observation, {name: 1}).get(name, ("", ""))[1]
            if len(lives) > _MOST_CRASHES:
                why = "it keeps stopping"
            elif time.time() > deadline:
                why = f"it gave no answer in {seconds:g} s (`workers.start_timeout`)"
            yield f"{name} is starting"
        raise Failure(
            f"{name} did not come up on release {self._target}: {why}.",
            f"If it is still down: {slot.manager.start_command([slot])}" if slot else "",
            slot.manager.log_tail(slot) if slot else "",
        )

    def _answers(self, instance: Instance) -> bool:
        """The app does, with any status. Swoole listens before its workers boot, and answers 500 if they fail."""
        scheme, host = "https" if instance.is_https else "http", instance.host or self._url.hostname
        if not instances.is_listening(instance.port):
            return False
        try:
            url = f"{scheme}://{host}:{instance.port}{self._url.path}"
            headers = beacon.request(beacon.secret(State(self._site.state)), None)
            answer = http.get_once(url, bool(instance.host), headers, self._context.config.health.timeout)
        except Failure:
            return False
        return answer.status < 500 or answer.status == 503 or bool(beacon.read(answer.headers))


def _signal_all(processes: Sequence[procfs.Process], number: signal.Signals, prefix: Sequence[str]) -> None:
    if prefix:
        commands.run([*prefix, "kill", f"-{number.name[3:]}", *(str(process.pid) for process in processes)])
    else:
        for process in processes:
            privileges.send(process, number)


def _gets_a_connection(instance: Instance) -> bool:
    """Before its port has closed, which takes milliseconds on a busy machine."""
    deadline = time.time() + 1
    while instances.is_listening(instance.port) and time.time() < deadline:
        if instances.has_connections(instance.port):
            return True
    return False


def _is_idle(instance: Instance, seconds: float) -> bool:
    """Whether it has no connection at this instant, after looking for such an instant for that long."""
    deadline = time.time() + seconds
    while time.time() < deadline:
        # The kernel takes milliseconds to list its sockets. One that was accepted meanwhile shows as a descriptor.
        before = instances.descriptors(instance.server)
        if not instances.has_connections(instance.port) and instances.descriptors(instance.server) == before:
            return True
        time.sleep(0.002)
    return False
