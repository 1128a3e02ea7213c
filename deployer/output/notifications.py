"""Telling Slack, Discord or any JSON webhook how a run ended."""

from __future__ import annotations

import json
import os
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from deployer import __version__
from deployer.config.load import Project
from deployer.output import identity
from deployer.output.progress import Progress
from deployer.output.reports import last_line, problems_of
from deployer.protocol.events import Note
from deployer.protocol.reports import Report

if TYPE_CHECKING:
    from deployer.config.models import Notify

_DISCORD_LIMIT = 2000


class _Message(NamedTuple):
    lines: Sequence[str]
    document: Mapping[str, object]  # For a webhook that takes JSON.


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET that has no body, and call that a success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def send(project: Project, progress: Progress, report: Report) -> None:
    commit = f" of {report.commit[:8]}" if report.commit else ""
    lines = [f"{report.action}{commit} by {identity.describe()}", last_line(report)]
    lines += [problem.message for _, problem in problems_of(report)[:3] if problem.message not in lines[1]]
    message = _Message(lines, report.as_dict())
    _send(project, progress, message, lambda hook: report.outcome in hook.on and report.action in hook.tasks)


def send_findings(project: Project, progress: Progress, lines: Sequence[str], document: Mapping[str, object]) -> bool:
    message = _Message(["doctor's findings have changed", *lines], {"action": "doctor", **document})
    return _send(project, progress, message, lambda hook: "doctor" in hook.tasks)


def _send(project: Project, progress: Progress, message: _Message, wants: Callable[[Notify], bool]) -> bool:
    """All at once, and each within its timeout. A failure is a note, which never shows the URL."""
    started, threads = time.monotonic(), {}
    troubles: dict[int, str] = {}

    def deliver(number: int, hook: Notify) -> None:
        troubles[number] = _post(project, hook, message)

    for number, hook in enumerate(project.config.notify):
        if wants(hook):
            threads[number] = threading.Thread(target=deliver, args=(number, hook), daemon=True)
            threads[number].start()
    for number, thread in threads.items():
        timeout = project.config.notify[number].timeout
        try:
            thread.join(max(0, started + timeout - time.monotonic()))
        except KeyboardInterrupt:  # The run is over, and its report and exit code are still owed.
            progress.event("", Note("Interrupted: the notifications may not have been sent."))
            return False
        if trouble := troubles.get(number, f"it gave no answer in {timeout:g} s"):
            progress.event("", Note(f"The notification notify[{number}] failed: {trouble}."))
    return all(troubles.get(number) == "" for number in threads)


def _post(project: Project, hook: Notify, message: _Message) -> str:
    """What went wrong, if anything."""
    url = (hook.url or os.environ.get(hook.url_env or "", "")).strip()
    if not url.startswith(("https://", "http://")):
        return f"{hook.url_env} is not set" if hook.url_env and not url else "its URL must start with https://"
    try:
        content = json.dumps(_body(format_of(url) if hook.format == "auto" else hook.format, project, message)).encode()
        headers = {"Content-Type": "application/json", "User-Agent": f"artisan-deployer/{__version__}"}
        request = urllib.request.Request(url, content, headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=hook.timeout + 1).close()
    except urllib.error.HTTPError as error:
        return f"it answered {error.code}"
    except Exception as error:  # Their own words can quote the URL.
        cause = getattr(error, "reason", error)
        return getattr(cause, "strerror", None) or type(cause).__name__
    return ""


def format_of(url: str) -> str:
    parts = urlsplit(url)
    is_discord = f".{parts.hostname}".endswith((".discord.com", ".discordapp.com"))
    if parts.hostname == "hooks.slack.com" or (is_discord and parts.path.endswith("/slack")):
        return "slack"
    return "discord" if is_discord else "json"


def _body(format: str, project: Project, message: _Message) -> dict[str, Any]:
    by, site = identity.describe(), project.config.path + (f" ({project.stage})" if project.stage else "")
    text = f"{site}: " + "\n".join(message.lines)
    if format == "slack":  # Unescaped, <!channel> in an error would ring everyone.
        return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), "mrkdwn": False}
    if format == "discord":
        plain = "".join(f"\\{letter}" if letter in "\\*_~`|[<#" else letter for letter in text)
        return {"content": plain[:_DISCORD_LIMIT], "allowed_mentions": {"parse": []}}
    return {"text": text, "path": project.config.path, "stage": project.stage, "by": by, **message.document}
