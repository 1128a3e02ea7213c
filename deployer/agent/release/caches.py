"""Laravel's caches of one release."""

from __future__ import annotations

import os
from contextlib import closing

from ..app import App
from ..run import Run
from ..site.paths import CONFIG_CACHE, own_views
from ..web import beacon


def build(run: Run, release: str) -> None:
    directory, wanted = run.site.release(release), run.config.build.caches
    commands = [f"{cache}:cache" for cache in ("view", "event", "config", "route") if cache in wanted]
    env = own_views(directory) if "config" in wanted else {}
    with closing(App(run.context.php, directory, env)) as builder:
        builder.ask("php/caches:build", timeout=run.config.build.timeout, commands=["package:discover", *commands])
    if os.path.isfile(f"{directory}/{CONFIG_CACHE}"):
        beacon.install(directory, beacon.secret(run.state, create=True))
