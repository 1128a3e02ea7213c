"""Where a CI runner can install this very version from."""

import json
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from deployer.client.source import git
from deployer.config.locate import typed_path
from deployer.output.terminal import Terminal
from deployer.protocol.failure import Failure

_KINDS = "a git URL with a commit (git+https://HOST/PATH@COMMIT), a wheel's URL, or a wheel in the app's repository"


def choose(given: str | None, repository: Path, terminal: Terminal) -> str:
    """Never a bare name by ourselves: whoever holds it on PyPI would be handed the production key."""
    question = f"Where shall the workflow install artisan-deployer from? Give {_KINDS}: "
    source = given or installed_from(_direct_url()) or terminal.ask(question)
    if not source:
        raise Failure(
            "The workflow has to install artisan-deployer, and this copy did not come from a URL.",
            f"Add --source with {_KINDS}.",
        )
    return requirement(source, repository)


def _direct_url() -> dict[str, Any]:
    with suppress(metadata.PackageNotFoundError, ValueError):
        return dict(json.loads(metadata.distribution("artisan-deployer").read_text("direct_url.json") or "{}"))
    return {}


def installed_from(record: dict[str, Any]) -> str | None:
    """`record` is what pip notes of an install from a URL or a path."""
    url, commit = record.get("url", ""), record.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:") and "archive_info" not in record:
        checkout = unquote(urlsplit(url).path)
        try:
            if git.run(checkout, "rev-parse", "--show-prefix").strip():
                return None  # It lies inside some other repository.
            url = git.run(checkout, "config", "remote.origin.url").strip()
            commit = commit or git.run(checkout, "rev-parse", "HEAD").strip()
            if not git.run(checkout, "branch", "--remotes", "--contains", commit).strip():
                return None
        except Failure:
            return None
    # A runner has no SSH key for it, and a password must not be committed.
    found = re.fullmatch(
        r"(?:https?://(?:[^/]*@)?([^/]+)/|ssh://(?:[^/]*@)?([^/:]+)(?::\d+)?/|\w+@([^/:]+):/?)(.+)", url
    )
    if not found:
        return None
    url = f"https://{found[1] or found[2] or found[3]}/{found[4]}"
    inner = f"#subdirectory={record['subdirectory']}" if record.get("subdirectory") else ""
    return f"git+{url}@{commit}{inner}" if commit else url + inner


def requirement(source: str, repository: Path) -> str:
    if re.match(r"[\w+]+://[^/]*:[^/]*@", source):
        raise Failure("That source holds a password, and the workflow is committed.", "Leave the password out.")
    if re.fullmatch(r"(git\+\w+|https)://\S+|artisan-deployer==[\w.]+", source) and "${{" not in source:
        return f"git+{source}" if re.fullmatch(r"https://\S+\.git(@\S+)?", source) else source
    path = typed_path(source).resolve()
    if path.exists() and path.is_relative_to(repository.resolve()):
        return f"./{path.relative_to(repository.resolve()).as_posix()}"
    raise Failure(f"A runner cannot install from {source}.", f"Give --source {_KINDS}.")
