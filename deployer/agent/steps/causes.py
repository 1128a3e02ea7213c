"""A deploy that fails for want of an extension or a virtual host says so, in place of the symptom."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import wraps
from typing import Callable
from urllib.parse import urlsplit

from ...protocol import envfile
from ...protocol.cuts import read_text
from ...protocol.failure import Failure
from ..release.tree import composer
from ..run import Run
from ..web import beacon

_LOCK_SYMPTOM = r"--ignore-platform-req|your php version|in your platform|undefined function|Class .\w+. not"
_DRIVER_SYMPTOM = r"could not find driver|Class .(Redis|RedisCluster|PDO). not found|PHP Redis extension"


def named(steps: Callable[[Run], None]) -> Callable[[Run], None]:
    """It looks only after a failure that such a gap can cause, so it never stops a deploy by itself."""

    @wraps(steps)
    def explained(run: Run) -> None:
        try:
            steps(run)
        except Failure as failure:
            with suppress(Failure, OSError, ValueError):
                if causes := _in_php(run, failure) or _in_web_server(run, failure):
                    failure.detail = f"{failure.message}\n{failure.detail}".strip()
                    failure.message = "\n".join(cause.message for cause in causes)
                    failure.fix = "\n".join(cause.fix for cause in causes)
            raise

    return explained


def _in_php(run: Run, failure: Failure) -> list[Failure]:
    from ..needs import extensions

    said = f"{failure.message}\n{failure.detail}"
    is_driver = re.search(_DRIVER_SYMPTOM, said)
    php = extensions.describe(run.context.php) if is_driver or re.search(_LOCK_SYMPTOM, said) else None
    if not php or "upload" not in run.context.steps_begun:
        return []
    release = run.site.release(run.record.id)
    if is_driver:
        cause = extensions.against_env(php, envfile.values(read_text(f"{release}/.env")))
        return [cause] if cause else []
    found = extensions.against_lock(php, composer.find(release, run.config.build.composer), release)
    return [cause for cause in found if not cause.detail]  # With a detail, Composer itself failed.


def _in_web_server(run: Run, failure: Failure) -> list[Failure]:
    from ..needs import virtual_hosts, web_config

    web = run.web
    if not web or f"://{urlsplit(web.url).netloc.rpartition('@')[2]}" not in failure.message:
        return []
    with suppress(Failure):
        answer = web.get(web.url)
        if beacon.read(answer.headers) or answer.status == 500:
            return []
    is_app_url = (run.config.health.url or "/").startswith("/")
    server = web_config.running()
    cause = server and virtual_hosts.gap(server, f"{run.site.link}/public", web.url if is_app_url else None)
    return [cause] if cause else []
