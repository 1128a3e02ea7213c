"""A release booted on its `.env` as it is now, past its caches and without touching them."""

from __future__ import annotations

import os
from contextlib import closing, contextmanager
from typing import Iterator

from ..app import App
from ..context import Context
from ..site.paths import VIEW_CACHE, own_views

# In memory if possible, since the disk may be full.
_MEMORY = "/dev/shm"


@contextmanager
def booted(context: Context, release: str) -> Iterator[tuple[App, str]]:
    """The app, and the private directory in which it keeps config.php and routes.php if asked to cache them."""
    from tempfile import TemporaryDirectory

    directory = context.site.release(release)
    with TemporaryDirectory(prefix="deployer-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None) as scratch:
        env = {f"APP_{cache.upper()}_CACHE": f"{scratch}/{cache}.php" for cache in ("config", "routes", "services")}
        env.update(own_views(directory) if os.path.isdir(f"{directory}/{VIEW_CACHE}") else {})
        with closing(App(context.php, directory, env)) as app:
            yield app, scratch
