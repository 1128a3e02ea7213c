"""The secrets that this machine holds: Composer's, and those that a local command could print."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from deployer.config.load import Project
from deployer.protocol import envfile, hiding
from deployer.protocol.failure import Failure

_SECRET_VARIABLE = re.compile(r"(?i)(^|_)(KEY|SECRET|PASS(WORD|PHRASE)?|(AUTH)?TOKEN|WEBHOOK|CREDENTIALS)($|_)")


def composer_auth(root: Path) -> dict[str, Any]:
    """The project's auth.json, with COMPOSER_AUTH laid over it as Composer does."""
    file = root / "auth.json"
    merged = _document("auth.json", file.read_text("utf-8-sig", "replace")) if file.is_file() else {}
    for kind, hosts in _document("COMPOSER_AUTH", os.environ.get("COMPOSER_AUTH", "")).items():
        both_tables = isinstance(hosts, dict) and isinstance(merged.get(kind), dict)
        merged[kind] = merged[kind] | hosts if both_tables else hosts
    return merged


def _document(name: str, text: str) -> dict[str, Any]:
    fix = 'Write it as Composer does, such as {"bearer": {"example.com": "TOKEN"}}.'
    try:
        document = json.loads(text.strip() or "{}")
    except json.JSONDecodeError as error:
        raise Failure(f"{name}, line {error.lineno}: this is not valid JSON ({error.msg}).", fix) from None
    if not isinstance(document, dict):
        raise Failure(f"{name} must hold a JSON object.", fix)
    return document


def secrets_of(auth: object) -> Iterator[str]:
    """Every value, also as JSON and URLs spell it. A user name counts: some services make it the token."""
    if isinstance(auth, str):
        escaped = json.dumps(auth)[1:-1]
        yield from {auth, escaped, escaped.replace("/", "\\/"), quote(auth, safe="")}
    elif isinstance(auth, dict | list):
        for value in auth.values() if isinstance(auth, dict) else auth:
            yield from secrets_of(value)


def known(project: Project) -> list[str]:
    hidden = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    hidden += [hook.url or os.environ.get(hook.url_env or "", "") for hook in project.config.notify]
    hidden += hiding.secrets_in_url(project.config.health.url)
    for file in project.root.glob(".env*"):
        hidden += envfile.secrets_in(str(file)) if file.suffix != ".example" else []
    return [*hidden, *secrets_of(composer_auth(project.root))]
