"""Whether a release is to blame, as tables."""

import pytest

from deployer.agent.watch.blame import BLAMED, CLEARED, SUSPECT, UNSURE, Evidence, weigh
from deployer.agent.watch.changes import Changes
from deployer.agent.watch.faults import DIED_AFTER, DIED_IN, JOB, REQUEST, Fault

BUG = Fault(REQUEST, "GET /", "TypeError", "strlen(): Argument #1 must be of type string")
COLUMN = Fault(REQUEST, "GET /", "PDOException", "SQLSTATE[42S22]: Column not found: 1054 Unknown column 'n.title' in")
THROWS = Fault(JOB, "App\\Jobs\\Send", "RuntimeException", "No luck")
OUTAGE = THROWS._replace(kind="GuzzleHttp\\Exception\\ConnectException", message="cURL error 7")
MEMORY = BUG._replace(kind="Symfony\\Component\\ErrorHandler\\Error\\FatalError", message="Allowed memory size of 1")
ATTEMPTS = THROWS._replace(kind="Illuminate\\Queue\\MaxAttemptsExceededException")
KILLS, CRASH = THROWS._replace(kind=DIED_IN), THROWS._replace(kind=DIED_AFTER)
CASES = {
    "a new bug in changed code": (Evidence(BUG, served=50, is_reached=True), BLAMED),
    "a missing column, seen in a log": (Evidence(COLUMN, served=None, is_reached=True), BLAMED),
    "a bug that the old release has": (Evidence(BUG, 9, is_reached=True, old_had_it=True), CLEARED),
    "a rare bug, last seen two releases ago": (Evidence(BUG, is_reached=True, is_on_record=True), CLEARED),
    "a mended bug is back": (Evidence(BUG, 3, is_reached=True, is_on_record=True, old_served=True), BLAMED),
    "or its first visitor was unlucky": (Evidence(BUG, is_reached=True, is_on_record=True, old_served=True), UNSURE),
    "a rare bug, met for the first time": (Evidence(BUG, has_log=True), CLEARED),
    "the same, on a page that worked": (Evidence(BUG, old_served=True), UNSURE),
    "a page that worked now always fails": (Evidence(BUG, 3, old_served=True), BLAMED),
    "some of its visitors meet a bug": (Evidence(BUG, 3, served=9, old_served=True, has_log=True), CLEARED),
    "a page that nobody had asked for": (Evidence(BUG, 3, has_log=True), SUSPECT),
    "a fix that leaves one page broken": (Evidence(BUG, is_reached=True, old_was_worse=True), SUSPECT),
    "out of memory once": (Evidence(MEMORY, served=3, is_reached=True), CLEARED),
    "a changed job always fails": (Evidence(THROWS, 3, is_job_changed=True), BLAMED),
    "it has run only once": (Evidence(THROWS, is_job_changed=True), SUSPECT),
    "its successes cannot be seen": (Evidence(THROWS, 9, served=None, is_job_changed=True), SUSPECT),
    "a changed job sometimes fails": (Evidence(THROWS, 9, served=1, is_job_changed=True), CLEARED),
    "an unchanged job always fails": (Evidence(THROWS, 99, old_served=True), CLEARED),
    "an outage": (Evidence(OUTAGE, 99, old_served=True, is_job_changed=True), CLEARED),
    "an outage, or a wrong address": (Evidence(OUTAGE, 3, is_reached=True), SUSPECT),
    "attempts that the old release used up": (Evidence(ATTEMPTS, 9, is_job_changed=True), CLEARED),
    "jobs kill the old workers too": (Evidence(KILLS, 9, is_job_changed=True, old_had_it=True), CLEARED),
    "but now every job does": (Evidence(KILLS, 9, old_had_it=True, old_served=True), SUSPECT),
    "one job kills a worker": (Evidence(KILLS), CLEARED),
    "a changed job kills every worker": (Evidence(KILLS, 3, is_job_changed=True), BLAMED),
    "workers have begun to die in jobs": (Evidence(KILLS, 5, 9, True, old_served=True), BLAMED),
    "a crash after the first job": (Evidence(CRASH), SUSPECT),
    "twice": (Evidence(CRASH, 2), BLAMED),
    "a crash after one job of many": (Evidence(CRASH, 1, 9, True), CLEARED),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict(name):
    evidence, verdict = CASES[name]
    assert weigh(evidence)[0] == verdict


@pytest.mark.parametrize(
    ("message", "name"),
    [
        ("General error: 1 no such column: notes.title", "title"),
        ("General error: 1 table notes has no column named title", "title"),
        ("General error: 1 no such table: main.notes", "notes"),
        ("Base table or view not found: 1146 Table 'app.notes' doesn't exist", "notes"),
        ("General error: 1364 Field 'title' doesn't have a default value", "title"),
        ('Undefined column: 7 ERROR:  column "title" of relation "notes" does not exist', "title"),
        ("Undefined column: 7 ERROR:  column notes.title does not exist", "title"),
        ('Undefined table: 7 ERROR:  relation "notes" does not exist', "notes"),
        ("Integrity constraint violation: 1062 Duplicate entry 'a' for key 'title'", ""),
        ("General error: 5 database is locked", ""),
    ],
)
def test_schema_errors(message, name):
    assert COLUMN._replace(message=f"SQLSTATE[HY000]: {message}").missing_from_schema == name


APP = {
    "app/Page.php": """<?php
use App\\Price;
use App\\Other;
class Page
{
    /** Shows it. */
    public function show()
    {
        return view('cart.total', [Price::cents(config('shop.rate')), rounded(1), 'http://a']);
    }

    public function other() { return Other::handle(); }
}
""",
    "app/Price.php": "<?php\nclass Price\n{\n    const V = 1;\n    public static function cents() { return 1; }\n}\n",
    "app/Other.php": "<?php\nclass Other\n{\n    public static function handle() { return 1; }\n}\n",
    "app/Far.php": "<?php\nclass Far\n{\n    public static function cents() { return 1; }\n}\n",
    "app/helpers.php": "<?php\nfunction rounded() { return 1; }\nfunction unused() { return 2; }\n",
    "routes/web.php": "<?php\n",
    "database/migrations/add.php": "<?php\n",
    "config/shop.php": "<?php\nreturn ['rate' => 1];\n",
    "config/mail.php": "<?php\nreturn ['from' => 1];\n",
    "resources/views/cart/total.blade.php": "Total",
}


@pytest.mark.parametrize(
    ("path", "old", "new", "is_reached"),
    [
        ("app/Page.php", "rounded(1)", "rounded(2)", True),
        ("app/Page.php", "http://a", "http://b", True),
        ("app/Page.php", "use App\\Price;", "", True),
        ("app/Price.php", "return 1", "return null", True),
        ("app/Price.php", "cents", "pence", True),
        ("app/helpers.php", "return 1", "return null", True),
        ("config/shop.php", "'rate'", "'rates'", True),
        ("resources/views/cart/total.blade.php", "Total", "{{ $x }}", True),
        ("app/Page.php", "Shows it.", "Shows the page.", False),
        ("app/Page.php", "'http://a']);", "'http://a']);  // Why.", False),
        ("app/Page.php", "Other::handle()", "null", False),
        ("app/Page.php", "use App\\Other;", "", False),
        ("app/Price.php", "V = 1", "V = 2", False),
        ("app/Other.php", "return 1", "return 2", False),
        ("app/Far.php", "return 1", "return 2", False),
        ("app/helpers.php", "return 2", "return 3", False),
        ("config/mail.php", "1", "2", False),
        ("routes/web.php", "<?php", "<?php\nuse App\\Price;", False),
        ("database/migrations/add.php", "<?php", "<?php\nuse App\\Price;\nfunction show() {}", False),
    ],
)
def test_which_changes_reach_a_fault(tmp_path, path, old, new, is_reached):
    for release in "old", "new":
        for name, text in APP.items():
            (tmp_path / release / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / release / name).write_text(text.replace(old, new) if (release, name) == ("new", path) else text)
    fault = BUG._replace(frames=[(f"{tmp_path}/new/app/Page.php", 9)])
    assert Changes(f"{tmp_path}/old", f"{tmp_path}/new").reach(fault) == is_reached
