"""Other sites on this host whose workers read our Redis queue, whatever deploys them. None of their code is run."""

from __future__ import annotations

import os
import re

from ...protocol import envfile
from ...protocol.cuts import read_text
from ..processes import kinds, procfs
from ..processes.census import Observation
from ..site.paths import Site

# With the defaults of Laravel's own config files.
_SETTINGS = {"REDIS_HOST": "127.0.0.1", "REDIS_PORT": "6379", "REDIS_DB": "0", "REDIS_QUEUE": "default"}
_NAMES = ("REDIS_URL", "REDIS_QUEUE_CONNECTION", "QUEUE_CONNECTION")


def on_our_queue(site: Site, observation: Observation) -> list[str]:
    """Their directories. Only those whose `.env` and config we can read, and find the same as ours."""
    ours, own_pids = _redis_settings(site.link), {worker.process.pid for worker in observation.workers}
    directories = set()
    for process in observation.table.values():
        invocation = kinds.parse_process(process.argv) if process.pid not in own_pids else None
        if invocation and invocation.kind.takes_jobs and not procfs.in_container(process.pid):
            script = os.path.join(next(iter(procfs.links(process.pid) or []), ""), invocation.script)
            if os.path.isabs(script) and not site.release_of(os.path.realpath(script)):
                directories.add(os.path.dirname(script))
    return [directory for directory in sorted(directories) if ours and _redis_settings(directory) == ours]


def _redis_settings(directory: str) -> list[object]:
    values = envfile.values(read_text(f"{directory}/.env"))
    config = read_text(f"{directory}/config/database.php") + read_text(f"{directory}/config/queue.php")
    lines = [line.strip() for line in config.splitlines() if re.search("redis|prefix", line, re.IGNORECASE)]
    if not lines or values.get("QUEUE_CONNECTION") != "redis":
        return []
    # A prefix may be made of any setting, as the usual one is of APP_NAME.
    in_prefix = re.findall(r"env\('(\w+)'", " ".join(line for line in lines if "REDIS_PREFIX" in line))
    prefix = values.get("REDIS_PREFIX") or [values.get(name) for name in in_prefix]
    place = [values.get(name, usual).replace("localhost", "127.0.0.1") for name, usual in _SETTINGS.items()]
    return [lines, prefix, place, [values.get(name) for name in _NAMES]]
