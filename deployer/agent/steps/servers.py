"""The servers that hold the app's code between requests: PHP-FPM's OPcache, Octane and Inertia's SSR server."""

from __future__ import annotations

import re
from contextlib import contextmanager, suppress
from typing import Iterator

from ...protocol.failure import Failure
from ..context import Context
from ..processes import kinds
from ..processes.census import Observation
from ..run import Run
from ..site.paths import Site
from ..web import preload

_RUNS_NPM = re.compile(r"\b(npm|pnpm|yarn|bun)\b")


def require_movable(run: Run) -> None:
    """Once the release is built, and before any migration."""
    observation, release = run.observations[-1], run.record.id
    for fpm in run.preloaders:
        obstacle = preload.obstacle(run.site, fpm, observation.table)
        if obstacle:
            raise obstacle
        preload.require_loadable(run.context, fpm, release)
    late = [hook.run for hook in run.config.hooks if not hook.local and hook.after != "build"]
    if observation.runs(kinds.SSR) and not any(map(_RUNS_NPM.search, late)):
        from ..web import ssr

        lasting = [each for each in observation.workers if observation.at - each.process.started > 5]
        ssr.require_runnable(run.site.release(release), run.site.link, any(each.kind is kinds.SSR for each in lasting))


def foretell(context: Context, observation: Observation) -> list[Failure]:
    """For `plan`: what a deploy would refuse. An Octane that would drop requests is only named."""
    from ..web.octane import setup

    gap = setup.gap(context.site, observation)
    if gap:
        context.note(f"{gap.message} {gap.fix}")
    return preload.obstacles(context, observation.table)


def is_octane_down(site: Site, observation: Observation) -> bool:
    """Then the live site says nothing about the health URL, and must be able to get its fix."""
    if not observation.runs(kinds.OCTANE):
        return False
    from ..web.octane import instances

    return not all(instances.is_listening(each.port) for each in instances.find(site, observation))


@contextmanager
def switching(run: Run, release: str) -> Iterator[None]:
    is_urgent, live = run.is_rollback or run.is_going_back, run.site.current()
    if run.is_octane and live:
        from ..web.octane import binaries

        with run.tolerating("give the release Octane's binary", is_urgent):
            binaries.carry(run.site, release, run.trees.source(live))
    with preload.reloading(run.preloaders, run.context.note):
        yield


def move_octane(run: Run, release: str) -> None:
    if run.is_octane:
        from ..web.octane.moving import follow_switch

        follow_switch(run.context, release, run.web.url if run.web else None, run.fleet.check)


def evict_other_releases(run: Run) -> None:
    """OPcache never drops a script by itself, and starts afresh when it is full only if enough of it is stale."""
    if run.web and run.health and run.health.release and not run.is_octane:
        with suppress(Failure):  # The next deploy takes these too.
            run.web.evict()
