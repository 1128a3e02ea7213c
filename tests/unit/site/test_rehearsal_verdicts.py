"""Who is to blame for a page, and which assets it links."""

import random

import pytest

from deployer.agent.rehearsal import links, verdicts
from deployer.agent.rehearsal.server import Thrown, Visit
from deployer.agent.rehearsal.verdicts import BLAME, KNOWN, LATER, PASS, UNSURE, Page
from deployer.agent.web.http import Answer

SCHEMA = Thrown("PDOException", "no such column: title", "app/A.php", 1, False)
NULL = Thrown("TypeError", "strlen(): Argument #1 must be of type string", "app/A.php", 1, True)
NO_CLASS = Thrown("Error", 'Class "App\\Gone" not found', "app/A.php", 1, True)


def page(status, thrown=None, database=False, **kind):
    visit = Visit(Answer("http://app.test/", status, {}, "gave no answer"), thrown, database)
    return Page(visit, verdicts.complaint(visit), **kind)


@pytest.mark.parametrize(
    ("new", "live", "is_early", "verdict"),
    [
        (page(200), page(500), False, PASS),
        (page(302), page(200), False, PASS),
        (page(401), page(200), False, PASS),
        (page(500), page(200), False, BLAME),
        (page(0), page(302), False, BLAME),
        (page(302, NULL), page(200), False, BLAME),
        (page(404), page(200), False, BLAME),
        (page(500), page(404), False, BLAME),
        (page(500, NO_CLASS), page(503), False, KNOWN),
        (page(404), page(404), False, PASS),
        (page(404, is_listed=True), page(404), False, KNOWN),
        (page(500, SCHEMA, True), page(200), False, BLAME),
        (page(500, SCHEMA, True), page(200), True, LATER),
        (page(500, NULL, True), page(200), True, LATER),
        (page(500, NULL), page(200), True, BLAME),
        (page(500, NO_CLASS, True), page(200), True, BLAME),
        (page(404), None, False, PASS),
        (page(404, is_health=True), None, False, BLAME),
        (page(404, is_listed=True), None, False, UNSURE),
        (page(500, NULL, True), None, False, UNSURE),
        (page(500, NO_CLASS), None, False, BLAME),
    ],
)
def test_a_release_is_blamed_only_for_what_the_live_one_does_not_do(new, live, is_early, verdict):
    assert verdicts.judge(new, live, is_early) == verdict


SITE = "https://app.test"
TAGS = {
    '<link rel="stylesheet" href="/a.css?id=1&amp;b=2">': {f"{SITE}/a.css?id=1&b=2": True},
    "<LINK HREF=b.css REL='alternate StyleSheet'>": {f"{SITE}/shop/b.css": True},
    '<script src="//app.test/c.js"></script>': {f"{SITE}/c.js": True},
    '<img src=" /d.svg#icon ">': {f"{SITE}/d.svg": False},
    '<script src="http://[::1]:5173/@vite/client"></script>': {"http://[::1]:5173/@vite/client": True},
    '<script src="https://cdn.test/e.js"></script>': {},
    '<!-- <script src="/f.js"></script> -->': {},
    "<script>document.write('<img src=\"/g.png\">')</script>": {},
    '<img src="data:image/png;base64,AA"><img src=""><img src="{{ url }}"><img :src="url"><img src="//[">': {},
    '<link rel="canonical" href="/h"><a href="/i.css">': {},
}


@pytest.mark.parametrize("seed", range(20))
def test_a_page_links_the_assets_of_its_tags_in_any_order(seed):
    tags = random.Random(seed).sample(list(TAGS), seed % len(TAGS) + 1)
    expected = {url: is_code for tag in tags for url, is_code in TAGS[tag].items()}
    assert links.in_page("\n<p>a < b</p>".join(tags), f"{SITE}/shop/cart") == expected


def test_a_base_moves_relative_links():
    assert links.in_page('<base href="/app/"><script src="a.js"></script>', f"{SITE}/x/y") == {f"{SITE}/app/a.js": True}
