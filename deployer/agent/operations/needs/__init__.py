"""What the first deploy will need. Nothing of the site is written, and no code of the app runs."""

from __future__ import annotations

import os
import tempfile
from typing import Iterable

from ....protocol import envfile
from ....protocol.cuts import read_text
from ....protocol.failure import Failure
from ....protocol.needs import CheckNeeds, Need, Needs
from ...context import Context
from ...needs import extensions
from ...needs.extensions import Php
from ...release.tree import composer
from .. import answers
from . import services, web


@answers(CheckNeeds)
def check(context: Context, request: CheckNeeds) -> Needs:
    own = context.site.env_file()
    env = envfile.expanded(read_text(own)) if own else request.settings
    context.secrets.extend(value for name, value in env.items() if name.endswith("PASSWORD"))
    php = extensions.describe(context.php)

    def need(name: str, found: str | None, failures: Iterable[Failure | None] = ()) -> Need:
        problems = [context.describe(failure) for failure in failures if failure]
        return Need(name, "" if problems else context.redact(found or ""), problems)

    needs, nginx = [], None
    if php:
        needs.append(need("php", *_platform(context, request, php, env)))
    if context.serves_web:
        found, failure, nginx = web.check(context, php, env.get("APP_URL", ""))
        needs.append(need("web", found, [failure]))
    needs.append(need("APP_URL", *web.app_url(env)))
    if php and context.config.migrate.when != "never":
        needs.append(need("database", *services.database(php, env)))
    needs.append(need("queue", *services.queue(env, request.composer_files.get("composer.lock", ""))))
    return Needs(needs, nginx)


def _platform(
    context: Context, request: CheckNeeds, php: Php, env: dict[str, str]
) -> tuple[str | None, list[Failure | None]]:
    drivers = extensions.against_env(php, env)
    if "composer.lock" not in request.composer_files:
        return None, [drivers]
    with tempfile.TemporaryDirectory(prefix="artisan-deployer-") as directory:
        for name, text in request.composer_files.items():
            with open(os.path.join(directory, os.path.basename(name)), "w", encoding="utf-8") as file:
                file.write(text)
        try:
            found = extensions.against_lock(php, composer.find(directory, context.config.build.composer), directory)
        except Failure as failure:
            found = [failure]
    return f"{php.version} and its extensions fit composer.lock", [*found, drivers]
