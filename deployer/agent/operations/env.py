"""Reading the site's `.env`, and replacing it under the same proof as a deploy."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress

from ...protocol import env_edits, envfile
from ...protocol.cuts import read_text
from ...protocol.env import EnvFiles, EnvWritten, PushEnv, ReadEnv, ReadViteVariables, ViteVariables
from ...protocol.failure import Failure
from ...protocol.releasing import RunResult
from ..context import Context
from ..site import env_file, other_tools
from ..site.env_swap import Change, content, last_replaced, standing
from ..site.paths import Site
from ..site.state import State
from . import answers


@answers(ReadEnv)
def read(context: Context, request: ReadEnv) -> EnvFiles:
    site, present = context.site, standing(context.site)
    if env_file.is_unproven(site):
        context.note(f"{env_file.UNPROVEN} That is the one used here.")
    files = EnvFiles(None if present is None else present.hex())
    now, pushed = _hashes((present or b"").decode(errors="replace")), State(site.state).read("pushed") or {"values": {}}
    files.unpushed = sorted({name for name, _ in now.items() ^ pushed["values"].items()})
    if request.with_previous:
        backup, path = last_replaced(site), env_file.standing(site)
        files.is_edited = bool(path and os.path.getmtime(path) > os.path.getmtime(backup))
        files.previous = content(backup).hex()
    return files


def _hashes(text: str) -> dict[str, str]:
    settings = [entry for entry in envfile.entries(text) if entry.is_setting]
    return {entry.name: hashlib.sha256(f"{entry.name}={entry.value}".encode()).hexdigest() for entry in settings}


@answers(ReadViteVariables)
def for_vite(context: Context, _: ReadViteVariables) -> ViteVariables:
    values = envfile.expanded(read_text(env_file.require(context.site)))
    public = {name: value for name, value in values.items() if name.startswith(envfile.ASSET_PREFIXES)}
    return ViteVariables(context.site.current(), public)


@answers(PushEnv)
def push(context: Context, request: PushEnv) -> RunResult | EnvWritten:
    result = _push(context, request)
    is_replaced = isinstance(result, EnvWritten) or result.report.outcome in ("deployed", "unproven")
    # Machines that remember nothing, as CI runners, share this memory of what they have seen.
    if is_replaced and isinstance(request.text, str) and context.fleet.me in request.blind:
        with suppress(OSError):
            State(context.site.state).write("pushed", {"values": _hashes(request.text)}, 0o600)
    return result


def _new_content(site: Site, text: str | dict[str, str | None] | None) -> bytes:
    if text is None:
        return content(last_replaced(site))
    if isinstance(text, dict):
        text = env_edits.apply((standing(site) or b"").decode(errors="surrogateescape"), text)
    return text.encode(errors="surrogateescape")


def _push(context: Context, request: PushEnv) -> RunResult | EnvWritten:
    from ..steps import env_push  # With every step of a deploy, which only a push needs.

    text, force = request.text, request.force
    other_tools.require_release_layout(context.site)
    change = Change(context, _new_content(context.site, text))
    context.secrets.extend([*envfile.secrets(change.old_text), *envfile.secrets(change.text)])
    if hashlib.sha256(change.old or b"").hexdigest() != request.checked[context.fleet.me]:
        raise Failure(f"{change.path} changed just now.", "See `invoke env-diff`, and push again.")
    values = envfile.parse(change.text, "The previous .env" if text is None else ".env")
    if not force:
        require_harmless(envfile.values(change.old_text), values)
    hosts = context.fleet.meet("env", context.site.current())
    empty = [name for name, live in hosts.items() if not live]
    if request.file_only or len(empty) == len(hosts):
        return env_push.write(context, change, force, request.options.lock_wait)
    if empty:
        raise Failure(f"Nothing is live on {', '.join(empty)}.", "Add --file-only, then deploy.")
    return env_push.release(context, request.options, change, force)


def require_harmless(old: dict[str, str], new: dict[str, str]) -> None:
    """Catches the commonest slip: pushing a laptop's file."""
    fix = "If you push a file, check that it is the right one (see `invoke env-diff`). If you mean it, add --force."
    kept = [new.get("APP_KEY"), *new.get("APP_PREVIOUS_KEYS", "").split(",")]
    if old.get("APP_KEY") and old["APP_KEY"] not in kept:
        raise Failure("This would replace APP_KEY, and nothing that was encrypted with it could be read again.", fix)
    if not new.get("APP_KEY") and ("APP_KEY" in new or not old):
        raise Failure("APP_KEY is empty or missing.", "Set it to what `php artisan key:generate --show` prints.")
    is_debugging = [values.get("APP_DEBUG", "").lower() in ("true", "(true)", "1") for values in (old, new)]
    if is_debugging == [False, True]:
        raise Failure("This would turn on APP_DEBUG, which shows your secrets on error pages.", fix)
