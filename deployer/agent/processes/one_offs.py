"""Processes that nothing would start again. They are left alone, and named."""

from __future__ import annotations

from .census import Observation


def notes(observation: Observation, live: str) -> list[str]:
    behind: dict[tuple[str, str | None], list[str]] = {}
    for each in observation.one_offs:
        if each.release != live:
            behind.setdefault((each.kind.command, each.release), []).append(str(each.process.pid))
    return [
        f"`{command}` (pid {', '.join(pids)}) still runs {f'release {release}' if release else 'an earlier release'}, "
        "which is kept until it ends. It was left alone, since no process manager keeps it alive."
        for (command, release), pids in behind.items()
    ]
