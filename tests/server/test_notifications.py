from lab import faults
from tests.unit.client.webhook import Webhook


def test_each_outcome_is_announced_and_a_broken_webhook_changes_none(live, project):
    with Webhook() as hook:
        notify = [
            {"url": hook.url("/all")},
            {"url_env": "CHAT", "format": "slack", "on": ["rolled_back"]},
            {"url": hook.url("/500")},
        ]
        project.configure({"notify": notify, "workers": {"mode": "none"}})
        env = {"CHAT": hook.url("/slack")}
        commit = project.commit()
        report = project.run("deploy", "--json", env=env).expect(0).json
        assert "The notification notify[2] failed: it answered 500." in report["notes"]
        faults.answers_500(project)
        project.run("deploy", env=env).expect(2)
        project.run("verify", env=env).expect(0)

    assert [body["outcome"] for body in hook.received["/all"]] == ["deployed", "rolled_back"]
    assert (hook.received["/all"][0]["release"], hook.received["/all"][0]["commit"]) == (live.current(), commit)
    [slack] = hook.received["/slack"]
    assert f"Rolled back: {live.current()} is live on web1" in slack["text"] and "answered 500" in slack["text"]
