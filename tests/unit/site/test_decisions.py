"""The pure decisions of a run, as tables."""

from types import SimpleNamespace

import pytest

from deployer.agent.site import accounts, history, lock
from deployer.agent.site.accounts import web_account
from deployer.agent.site.history import Record
from deployer.agent.steps.ending import End
from deployer.agent.web.health import Expectation
from deployer.agent.web.http import Answer, doors
from deployer.client.hosts import HostFailure
from deployer.client.runs import host_report
from deployer.protocol.failure import Problem
from deployer.protocol.releasing import WaysBack
from deployer.protocol.reports import fleet_outcome

WENT_BACK = End(1, has_switched=True, went_back=True)


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        (End(has_switched=True), "deployed"),
        (End(has_switched=True, has_doubts=True), "unproven"),
        (End(1), "aborted"),
        (End(1, is_schema_in_doubt=True), "needs_attention"),
        (End(1, has_switched=True), "needs_attention"),
        (WENT_BACK, "rolled_back"),
        (WENT_BACK._replace(failures=2), "needs_attention"),
        (WENT_BACK._replace(has_doubts=True), "needs_attention"),
        (WENT_BACK._replace(is_schema_in_doubt=True), "needs_attention"),
    ],
)
def test_a_hosts_outcome(end, outcome):
    assert end.outcome == outcome


@pytest.mark.parametrize(
    ("hosts", "changes", "outcome"),
    [
        ("deployed deployed", True, "deployed"),
        ("deployed unproven", True, "unproven"),
        ("rolled_back aborted", True, "rolled_back"),
        ("deployed aborted", True, "needs_attention"),
        ("unproven rolled_back", True, "needs_attention"),
        ("aborted needs_attention", True, "needs_attention"),
        ("deployed aborted", False, "aborted"),
    ],
)
def test_a_fleets_outcome(hosts, changes, outcome):
    assert fleet_outcome(hosts.split(), changes) == outcome


@pytest.mark.parametrize(("may_have_switched", "outcome"), [(True, "needs_attention"), (False, "aborted")])
def test_a_host_without_a_report(may_have_switched, outcome):
    report = host_report("web1", HostFailure("web1", Problem("Gone."), may_have_switched))
    assert (report.outcome, report.seen) == (outcome, False)


def records(text):
    """A capital passed, a small letter failed, and `!` marks one that was rolled back from."""
    return [
        Record(word[0], "passed" if word[0].isupper() else "failed", rolled_back="!" in word) for word in text.split()
    ]


def view(text, live, is_cut_short=False):
    known, names = records(text), text.replace("!", "").split()
    fallbacks = [name for name in history.fallbacks(known, names, live) if name.isupper()]
    earlier = history.earlier(known, names, live)
    return WaysBack(live, fallbacks, earlier, is_cut_short)


@pytest.mark.parametrize(
    ("hosts", "target"),
    [
        ([view("A B", "B")], "A"),
        ([view("A", "A")], None),
        ([view("A b C", "C")], "A"),
        ([view("A B! C", "C")], "A"),
        ([view("A B C!", "B")], "A"),
        ([view("A B c", "c")], "B"),
        ([view("A B c", "B", is_cut_short=True)], "B"),
        ([view("A B C", "C"), view("A C", "C")], "A"),
        ([view("A B C", "C"), view("A B", "B")], "B"),
        ([view("A B c", "B"), view("A B c", "B", is_cut_short=True)], "B"),
        ([view("A B C", "C"), view("A B c", "c")], "B"),
        ([view("A C", "C"), view("B C", "C")], None),
    ],
)
def test_where_a_rollback_goes(hosts, target):
    assert history.rollback_target(hosts) == target


@pytest.mark.parametrize(
    ("journal", "stays"),
    [
        (None, False),
        ({"action": "deploy", "release": None}, True),
        ({"action": "env-push", "release": "new"}, True),
        ({"action": "deploy", "release": "live"}, False),
        ({"action": "rollback", "release": "old", "going_back": False}, False),
        ({"action": "rollback", "release": "live", "going_back": True}, True),
    ],
)
def test_whether_undoing_a_killed_run_means_staying_put(journal, stays):
    assert lock.left_unsettled(journal, "live") == stays


@pytest.mark.parametrize(
    ("known", "live", "unwanted"),
    [("A B C", "C", "A"), ("A b c D", "D", "bc"), ("A B C", "A", "B"), ("A B C d", "d", "A")],
)
def test_which_releases_are_surplus_when_two_are_kept(known, live, unwanted):
    inherited = Record("0", "inherited", ours=False)
    assert history.surplus([inherited, *records(known)], ["0", *known.split()], 2, live) == list(unwanted)


@pytest.mark.parametrize(
    ("taken", "expected"),
    [([], "19700101000010"), (["65", "20260102030405Z"], "19700101000010"), (["20990101000000"], "20990101000001")],
)
def test_a_release_name_is_never_reused(taken, expected):
    assert history.next_id(10, taken) == expected


@pytest.mark.parametrize(
    ("serving", "wrote", "account"),
    [({33}, set(), 33), ({33, 34}, {34, 1}, 34), ({33, 1}, set(), 1), ({33, 34}, set(), None), (set(), {33}, None)],
)
def test_which_account_serves_the_site(serving, wrote, account):
    assert web_account(serving, wrote, me=1) == account


@pytest.mark.parametrize(
    "pool",
    [
        "[shop]\nuser = 4242\nlisten = /run/shop.sock\n",
        "[4242]\r\n;user = 7\r\nuser = $pool\r\nlisten = /run/$pool.sock\r\n",
        "  [shop] ; Its socket is set in another file.\n  user='4242' ; The shop's.\n",
        'user = "4242"\n',
    ],
)
def test_the_account_of_a_pool_with_no_process_is_read_from_its_file(tmp_path, monkeypatch, pool):
    (tmp_path / "shop.conf").write_text(pool)
    monkeypatch.setattr(accounts, "POOL_FILES", [f"{tmp_path}/*.conf"])
    context, nothing_runs = (
        SimpleNamespace(site=SimpleNamespace(link=tmp_path)),
        SimpleNamespace(table={}),
    )  # Stand-ins.
    assert accounts.detect_web(context, nothing_runs, 1) == 4242


@pytest.mark.parametrize(
    ("expected", "status", "from_app", "is_fine"),
    [
        (Expectation(), 204, True, True),
        (Expectation(), 302, True, False),
        (Expectation(is_front_page=True), 302, True, True),
        (Expectation(is_front_page=True), 401, False, False),
        (Expectation(is_front_page=True), 404, True, False),
        (Expectation(is_front_page=True, is_routed=False), 404, True, True),
        (Expectation(is_front_page=True), 500, True, False),
        (Expectation(status=401), 401, True, True),
        (Expectation(status=401), 200, True, False),
        (Expectation(text="hell"), 200, True, True),
        (Expectation(text="bye"), 200, True, False),
    ],
)
def test_which_answers_are_healthy(expected, status, from_app, is_fine):
    assert (not expected.complaint(Answer("", status, {}, "hello"), from_app)) == is_fine


@pytest.mark.parametrize(
    ("url", "is_explicit", "expected"),
    [
        ("http://shop.test/up", False, "127.0.0.1:80 own:80"),
        ("https://shop.test/up", False, "127.0.0.1:443 own:443 127.0.0.1:80 own:80"),
        ("https://shop.test:8443/", True, "127.0.0.1:8443 own:8443 shop.test:8443"),
        ("http://127.0.0.2:81/", True, "127.0.0.2:81"),
    ],
)
def test_where_the_health_check_would_knock(url, is_explicit, expected):
    assert [f"{door.address}:{door.port}" for door in doors(url, is_explicit, "own")] == expected.split()
