"""A hook that runs `artisan optimize` or `config:cache` writes a cached config without our lines, open to all."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ..run import Run
from ..site import accounts
from ..site.paths import CONFIG_CACHE
from ..web import beacon
from . import caches, recache

# PHP's default opcache.revalidate_freq, which counts whole seconds.
_REVALIDATE_SECONDS = 3


def restore_prologue(run: Run, release: str) -> None:
    directory = run.site.release(release)
    config = f"{directory}/{CONFIG_CACHE}"
    record = run.history.find(release)
    if not (record and record.ours and os.path.isfile(config)) or "gate.json" in beacon.cached_config(directory):
        return
    observation = run.observations[-1] if run.observations else run.context.census.look()
    with open(config, "rb") as file:
        cached = file.read() + caches.label(caches.digest_of(f"{directory}/.env"))
    readers = accounts.of_site(run.context, observation)
    recache.put_config(run, directory, cached, beacon.secret(run.state, create=True), readers)
    caches.keep_env_copy(directory, read_text(f"{directory}/.env"))
    if release == run.site.current() and run.context.serves_web and not run.is_octane:
        with suppress(Failure):  # The health check says why.
            if not recache.forget(run, release, [config]):
                time.sleep(_REVALIDATE_SECONDS)
