from pathlib import Path

import pytest

from deployer.config.load import Project, validate
from deployer.output import notifications
from deployer.output.progress import Progress
from deployer.protocol.failure import Problem
from deployer.protocol.reports import HostReport, Report
from tests.unit.client.webhook import Webhook

REPORT = Report(
    "deploy", "aborted", "2", [HostReport("web1", "aborted", "1", problems=[Problem("<!channel> *@everyone")])]
)


def send(*notify):
    config, progress = validate("test", {"path": "/srv/app", "hosts": ["web1"], "notify": list(notify)}), Progress()
    notifications.send(Project(Path(), config, "live"), progress, REPORT)
    return progress.notes.get("", [])


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.slack.com/services/x", "slack"),
        ("https://discord.com/api/webhooks/1/x", "discord"),
        ("https://ptb.discord.com/api/webhooks/1/x/slack", "slack"),
        ("https://notdiscord.com/hooks.slack.com", "json"),
    ],
)
def test_the_format_follows_the_url(url, expected):
    assert notifications.format_of(url) == expected


def test_an_errors_words_ring_nobody():
    with Webhook() as hook:
        assert send(*({"url": hook.url(f"/{name}"), "format": name} for name in ("slack", "discord", "json"))) == []
    [slack], [discord], [plain] = (hook.received[path] for path in ("/slack", "/discord", "/json"))
    assert slack["text"].endswith("&lt;!channel&gt; *@everyone") and slack["mrkdwn"] is False
    assert discord["content"].endswith("\\<!channel> \\*@everyone") and discord["allowed_mentions"] == {"parse": []}
    assert (plain["stage"], plain["outcome"], plain["hosts"][0]["current"]) == ("live", "aborted", "1")


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("/404", "it answered 404"),
        ("/302", "it answered 302"),
        ("/silent", "it gave no answer in 2 s"),
        ("/hang-up", "RemoteDisconnected"),
        ("/a secret", "InvalidURL"),
    ],
)
def test_a_failure_is_a_note_without_the_url(path, why):
    with Webhook() as hook:
        notes = send({"url": hook.url(path), "timeout": 2 if path == "/silent" else 60})
    assert notes == [f"The notification notify[0] failed: {why}."]


def test_ctrl_c_while_a_webhook_is_awaited_does_not_cost_the_report(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.delenv("CHAT", raising=False)
    monkeypatch.setattr(notifications.threading.Thread, "join", interrupt)
    assert send({"url_env": "CHAT"}) == ["Interrupted: the notifications may not have been sent."]


def test_a_missing_variable_is_named(monkeypatch):
    monkeypatch.delenv("CHAT", raising=False)
    assert send({"url_env": "CHAT"}) == ["The notification notify[0] failed: CHAT is not set."]
