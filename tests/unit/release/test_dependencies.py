"""When Composer is run. The program here is a stand-in; tests/server/test_composer.py uses the real one."""

import json
import os
import random

import pytest

from deployer.agent.release.tree import package
from deployer.agent.release.tree.classes import declarations, only_class
from deployer.client.source.select import from_directory
from deployer.protocol.failure import Failure

STOCK = ["Illuminate\\Foundation\\ComposerScripts::postAutoloadDump", "@php artisan package:discover --ansi"]
SETTINGS = {"autoload": {"psr-4": {"App\\": "app/"}}, "scripts": {"post-autoload-dump": STOCK}}
HOME = "<?php\nnamespace App;\nclass Home { }"
STAND_IN = """#!/bin/sh
echo "$1 $(test -f vendor/a/b/file && echo reusing || echo fresh)" >> "$CALLS"
test "$1" = install || exit 0
mkdir -p vendor/a/b && echo package > vendor/a/b/file && find app -type f > vendor/autoload.php
"""


def lock(**fields):
    return json.dumps({"packages": [{"name": "a/b", **fields}]})


@pytest.fixture
def install(app, site, write, tmp_path):
    write(app, {"composer.json": json.dumps(SETTINGS), "composer.lock": lock(), "app/Home.php": HOME})
    write(tmp_path, {"composer": STAND_IN, "php": "#!/bin/sh\necho PHP 8.3"})
    for program in "composer", "php":
        (tmp_path / program).chmod(0o755)

    def install(hook=None, reuse=True):
        calls = write(tmp_path, {"calls": ""}) / "calls"
        site.deploy(from_directory(app))
        write(site.root(), hook or {})
        programs = str(tmp_path / "php"), str(tmp_path / "composer")
        site.trees.install_dependencies(site.live, *programs, {"CALLS": str(calls)}, 60, reuse)
        return calls.read_text().splitlines()

    return install


def scripts(**events):
    return json.dumps({**SETTINGS, "scripts": {name.replace("_", "-"): line for name, line in events.items()}})


@pytest.mark.parametrize(
    ("change", "calls", "calls_next_time"),
    [
        ({"app/Home.php": HOME.replace("{ }", "{ /* this class is */ const A = B::class; }")}, [], []),
        ({"routes/web.php": "<?php class Unlisted {}", "app/notes.txt": "class A"}, [], []),
        ({"app/New.php": "<?php class NewOne {}"}, ["install reusing"], []),
        ({"app/Home.php": HOME.replace("Home", "House")}, ["install reusing"], []),
        ({"composer.lock": json.dumps({"packages": [{"name": "a/b"}, {"name": "c/d"}]})}, ["install reusing"], []),
        ({"composer.lock": lock(extra="same version, other metadata")}, ["install fresh"], []),
        ({"../php": "#!/bin/sh\necho PHP 8.4"}, ["install fresh"], []),
        ({"composer.lock": lock(type="composer-plugin")}, ["install fresh"], ["install reusing"]),
        ({"composer.json": scripts(pre_install_cmd="A::b")}, ["install fresh"], ["install fresh"]),
        (
            {"composer.json": scripts(pre_install_cmd="rm -f x")},
            ["run-script fresh", "install reusing"],
            ["run-script fresh"],
        ),
        (
            {"composer.json": scripts(pre_autoload_dump="Google\\Task\\Composer::cleanup")},
            ["install fresh", "run-script reusing", "install reusing"],
            [],
        ),
        ({"composer.json": scripts(post_autoload_dump=[*STOCK, "@php artisan x"])}, ["install reusing"], []),
        ({"composer.json": scripts(pre_autoload_dump="prune")}, ["install fresh"], ["install fresh"]),
        (
            {"composer.json": scripts(post_install_cmd="publish")},
            ["install reusing", "run-script reusing"],
            ["run-script reusing"],
        ),
        ({"vendor/.gitkeep": ""}, ["install fresh"], ["install fresh"]),
        ({"vendor/autoload.php": "own"}, [], []),
    ],
)
def test_composer_runs_only_for_what_changed(change, calls, calls_next_time, install, app, site, write):
    assert install() == ["install fresh"]
    site.tidy()
    write(app, change)
    assert install() == calls
    assert install() == calls_next_time
    assert (site.root() / "vendor/a/b/file").exists() == ("vendor/autoload.php" not in change)


@pytest.mark.parametrize(("free_inodes", "kept"), [(10**6, 1), (70, 0)])
def test_a_replaced_package_is_deleted_later_unless_room_is_short(free_inodes, kept, install, app, site, monkeypatch):
    install()
    site.tidy()
    (app / "composer.lock").write_text(lock(version="2"))
    site.deploy(from_directory(app))
    stand_in = os.statvfs_result((4096, 4096, 10**9, 10**9, 10**9, 10**9, free_inodes, free_inodes, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: stand_in)
    programs = (str(app.parent / name) for name in ("php", "composer"))
    site.trees.install_dependencies(site.live, *programs, {"CALLS": os.devnull}, 60)
    assert len(list(app.parent.glob("site/**/*.retired/file"))) == kept
    site.tidy()
    assert not list(app.parent.glob("site/**/*.retired"))


def test_an_edited_vendor_is_not_reused(install, site, write):
    install()
    write(site.root(), {"vendor/added.php": ""})
    assert install() == []
    assert not (site.root() / "vendor/added.php").exists()
    write(site.root(), {"vendor/a/b/file": "patched\n"})
    assert install() == ["install fresh"]


def test_reuse_can_be_turned_off(install):
    install()
    assert install(reuse=False) == ["install fresh"]


def test_packages_that_a_hook_discovered_are_forgotten(install, site):
    install(hook={"bootstrap/cache/packages.php": "old"})
    assert not (site.root() / "bootstrap/cache/packages.php").exists()


def test_what_a_hook_did_before_the_install_does_not_last(install, site):
    install()
    assert install(hook={"app/Made.php": "<?php class Made {}", "vendor/a/b/file": "patched"}) == ["install fresh"]
    assert "Made" in (site.root() / "vendor/autoload.php").read_text()
    assert install() == ["install reusing"]
    assert "Made" not in (site.root() / "vendor/autoload.php").read_text()


@pytest.mark.parametrize("inside", [True, False])
def test_a_changed_path_package_is_copied_again(inside, install, app, tmp_path, write):
    directory = write((app if inside else tmp_path) / "packages/b", {"view.html": "1"})
    write(app, {"composer.lock": lock(dist={"type": "path", "url": "packages/b" if inside else str(directory)})})
    install()
    assert install() == []
    write(directory, {"other.html": "2"})
    assert install() == ["install fresh"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("composer.lock", None, "has no composer.lock"),
        ("composer.lock", "<<<<<<< HEAD", "composer.lock is not valid JSON"),
        ("composer.json", "[]", "malformed"),
        ("../composer", None, "Composer was not found"),
        ("../composer", "#!/bin/sh\nexit 2", "composer install failed with exit code 2"),
    ],
)
def test_refusals(name, text, message, install, app):
    (app / name).write_text(text) if text else (app / name).unlink()
    with pytest.raises(Failure, match=message):
        install()


@pytest.mark.parametrize(
    ("name", "allowed", "active"),
    [
        ("a/patches", {"a/patches": True}, True),
        ("a/patches", {"a/*": True}, True),
        ("a/patches", {}, True),
        ("a/patches", {"a/patches": False, "*": True}, False),
        ("a/patches", False, False),
        ("php-http/discovery", True, False),
    ],
)
def test_plugins(name, allowed, active):
    locked = {"packages": [{"name": name, "type": "composer-plugin"}]}
    assert bool(package.read({"config": {"allow-plugins": allowed}}, locked).plugins) == active


def test_where_classes_are_looked_for():
    autoload = {"psr-4": {"A\\": ["app/", "./more"]}, "psr-0": {"": ""}, "classmap": ["modules/m*/src", "one.php"]}
    assert sorted(package.read({"autoload": autoload}, {}).places) == [".", "app", "modules", "more", "one.php"]


NOISE = [
    "// it's a class Fake\n",
    "# class Fake\n",
    "/* class Fake {} ' */",
    "$a = 'class Fake \\' // ';",
    '$a = "class Fake \\" /* ";',
    "$a = <<<'T'\n  it's class Fake\n  T;\n",
    "?> it's class Fake <?php ",
    "$class = $a->class . B::class . subclass();",
    "$a = new class extends B {};",
    "$a = new class { };",
    "#[Attribute] ",
]


@pytest.mark.parametrize("seed", range(20))
def test_declarations_follow_the_classes_and_nothing_else(seed):
    rng = random.Random(seed)

    def code(*declared):
        return declarations(("<?php " + "".join(f"{''.join(rng.choices(NOISE, k=4))} {d}" for d in declared)).encode())

    variants = [
        ("namespace A;", "class B {}"),
        ("namespace A\\B;", "class B {}"),
        ("namespace A;", "class C {}"),
        ("namespace A;", "/* class B {} */"),
        ("namespace A;", "class B {}", "ENUM /* */ D: int {}"),
        ("namespace A;", "class B {}", "trait Dé {}"),
        ("namespace A;", "class B {}", "interface D {}"),
    ]
    first = [code(*variant) for variant in variants]
    assert len(set(first)) == len(variants)
    assert [code(*variant) for variant in variants] == first


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("<?php\n\nnamespace App\\Models;\n\nuse A\\B;\n\nfinal class User extends B\n{\n}", "App\\Models\\User"),
        ("<?php\r\nnamespace App;\r\nenum Kind: int\r\n{}", "App\\Kind"),
        ("<?php namespace App;\ntrait T{}", "App\\T"),
        ("<?php\nnamespace App;\nclass A {}\nclass B {}", None),
        ("<?php\nnamespace App;\n/*\nclass A {}\n*/", None),
        ("<?php\nnamespace App;\nfunction helper() {}", None),
        ("<?php\nclass A {}", None),
        ("<?php\nnamespace App;\nclass Café {}", None),
    ],
)
def test_only_a_plain_class_is_added_without_composer(code, name):
    assert only_class(code.encode()) == name
