"""Reading the set-up of nginx, PHP-FPM, Octane and an SSR bundle."""

import base64
import random

import pytest

from deployer.agent.needs import web_config
from deployer.agent.processes import kinds
from deployer.agent.processes.census import Observation, Worker
from deployer.agent.processes.procfs import Process
from deployer.agent.site.paths import Site
from deployer.agent.web import beacon, preload, ssr
from deployer.agent.web.octane import instances, nginx, setup
from deployer.protocol.failure import Failure

PAIR = "upstream app { server 127.0.0.1:8000 %s; server 127.0.0.1:8001%s; }"


@pytest.mark.parametrize(
    ("text", "is_alone", "seconds"),
    [
        (PAIR % ("", ""), False, 10),
        (PAIR % ("max_fails=0", ""), False, 0),
        (PAIR % ("weight=2 fail_timeout=1m", " backup"), False, 60),
        (PAIR % ("fail_timeout=0", ""), False, 0),
        (PAIR % ("", " down"), True, 10),
        ("upstream app{\n\tserver localhost:8000;\r\n keepalive 8;\n}", True, 10),
        ("location / { proxy_pass http://127.0.0.1:8000$suffix; }", True, 10),
        ("location / { proxy_pass http://127.0.0.1:80001; }", False, 10),
        ("", False, 10),
    ],
)
def test_what_nginx_does_without_an_instance(text, is_alone, seconds):
    assert nginx.upstream(text, 8000) == (is_alone, seconds)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (";opcache.preload=\nopcache.preload_user=www-data\n", ""),
        ("opcache.preload=/a.php\r\n", "/a.php"),
        ('  opcache.preload = "/a;b.php" ; why\n', "/a;b.php"),
        ("opcache.preload=/a.php ; why\nopcache.preload='/b.php'", "/b.php"),
        ("opcache.preload=/a.php\nopcache.preload=\nmemory_limit=1G", ""),
    ],
)
def test_the_last_value_in_the_ini_files_counts(text, value):
    assert preload.setting(text, "opcache.preload") == value


@pytest.mark.parametrize(
    ("rule", "command"),
    [
        ("(root) NOPASSWD: /usr/sbin/service php8.4-fpm reload", "/usr/sbin/service php8.4-fpm reload"),
        ("(ALL : ALL) NOPASSWD: /bin/ls, /bin/systemctl", "/bin/systemctl reload php8.4-fpm"),
        ("(root) SETENV: NOPASSWD: /bin/systemctl reload *.service", "/bin/systemctl reload php8.4-fpm.service"),
        ("(root) NOPASSWD: /usr/sbin/service php8.3-fpm reload", ""),
        ("(root) NOPASSWD: /bin/systemctl restart php8.4-fpm", ""),
        ("(root) /bin/systemctl", ""),
        ("(root) NOPASSWD: /bin/ls, PASSWD: /bin/cat, /bin/systemctl", ""),
        ("(www-data) NOPASSWD: /bin/systemctl", ""),
    ],
)
def test_which_reload_sudo_allows(rule, command):
    listing = f"User deploy may run the following commands on web1:\n    (ALL : ALL) ALL\n    {rule}\n"
    assert " ".join(preload.allowed_reload(listing, "php8.4-fpm")[2:]) == command


def write(top, files):
    for path, text in files.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(text)
    return str(top)


def octane_release(top, changed="", **files):
    entries = {"port": "9000", "state_file": f"'{top}/state'", "warm": "\n    array (\n      0 => 'db',\n    )"}
    entries["tables"] = "\n    array (\n      'port' => 1,\n    )"
    body = "".join(f"    '{key}' => {'2' if key == changed else value},\n" for key, value in entries.items())
    config = (
        f"<?php return array (\n  'octane' => \n  array (\n{body}  ),\n  'x' => \n  array (\n    'port' => 3,\n  ),\n);"
    )
    return write(top, {"bootstrap/cache/config.php": config, "vendor/laravel/octane/bin/swoole-server": "a", **files})


@pytest.mark.parametrize(
    ("changed", "files", "why"),
    [
        ("", {}, ""),
        ("warm", {}, ""),
        ("", {"vendor/laravel/octane/src/Worker.php": "b"}, ""),
        ("tables", {}, "`octane.tables` has changed"),
        ("", {".rr.yaml": "b"}, ".rr.yaml has changed"),
        ("", {"vendor/laravel/octane/bin/swoole-server": "b"}, "Octane's own server code has changed"),
    ],
)
def test_what_a_reload_would_leave_behind(tmp_path, changed, files, why):
    old, new = octane_release(tmp_path / "a"), octane_release(tmp_path / "b", changed, **files)
    assert instances.settings(old)["port"] == "9000"
    assert setup.what_needs_a_restart(old, new) == why


@pytest.mark.parametrize(
    ("bundle", "missing"),
    [
        ('import { h as a,\n  b } from "vue";\nimport x from "@inertiajs/vue3/server";', ["@inertiajs/vue3", "vue"]),
        ('import{h}from"vue";import*as r from\'react/jsx-runtime\';import"side"', ["react", "side", "vue"]),
        ('"use strict";\nvar __defProp = Object.defineProperty;\nconst { a } = require("vue");', ["vue"]),
        ('/* x */ import "./assets/chunk.js";', ["lodash"]),
        ('import fs from "node:fs";\nimport a from "stream/web";\nimport b from "installed/deep";', []),
        ('const help = `\nimport x from "vue"`;\ntry { require("optional") } catch {}', []),
    ],
)
def test_the_packages_that_a_bundle_lacks(tmp_path, bundle, missing):
    chunk = 'import "lodash";import "../ssr.js";'
    write(tmp_path, {"ssr/ssr.js": bundle, "ssr/assets/chunk.js": chunk, "node_modules/installed/index.js": ""})
    assert ssr.missing_packages(f"{tmp_path}/ssr/ssr.js") == missing


def test_every_import_is_found_whatever_lies_between():
    chance = random.Random(1)
    forms = ['import "%s"', "import a from '%s'", 'import a, { b as $c } from "%s"', 'import * as from_ from "%s"']
    gaps = [";", ";\n", "\r\n", ";\n// import 'no'\n", "/* import 'no'; */"]
    for _ in range(200):
        names = [f"p{chance.randrange(99)}" for _ in range(chance.randrange(6))]
        source = "".join(chance.choice(forms) % name + chance.choice(gaps) for name in names)
        assert list(ssr.imports(f"{source}run({' ' * 500}); import 'no'")) == names


@pytest.mark.parametrize(
    ("live", "new", "is_running", "is_refused"),
    [
        ("", 'import "vue"', True, True),
        ('import "vue"', 'import "vue"', False, True),
        ('import "vue"', 'import "vue"', True, False),
        ('import "vue"', "", False, False),
        ("", None, True, True),
        (None, None, True, False),
    ],
)
def test_a_bundle_is_blamed_only_for_what_the_live_one_gets_by_without(tmp_path, live, new, is_running, is_refused):
    old, release = (
        write(tmp_path / name, {} if text is None else {"bootstrap/ssr/ssr.js": text})
        for name, text in [("a", live), ("b", new)]
    )
    try:
        ssr.require_runnable(release, old, is_running)
    except Failure:
        assert is_refused
    else:
        assert not is_refused


SWOOLE = "swoole_http_server: master process for Shop"
ROADRUNNER = "/srv/rr -c .rr.yaml -o server.command=php,vendor/bin/roadrunner-worker serve"
FRANKENPHP = "/srv/frankenphp run -c Caddyfile"
NO_PID = 1 << 23


@pytest.mark.parametrize(
    ("servers", "shares_state", "proxy", "why", "fix"),
    [
        ([SWOOLE], False, "", "it is the only instance", "Add APP_BASE_PATH="),
        ([ROADRUNNER], False, "", "it is the only instance", "Add APP_BASE_PATH="),
        ([FRANKENPHP], False, "", "it is the only instance", "Run two instances"),
        ([SWOOLE] * 2, True, PAIR % ("", ""), "share one state file", "Add APP_BASE_PATH="),
        ([FRANKENPHP] * 2, False, "proxy_pass http://127.0.0.1:8001;", "no other server", "Run two instances"),
        ([FRANKENPHP] * 2, False, PAIR % ("", ""), "", ""),
    ],
)
def test_which_set_ups_drop_requests(tmp_path, monkeypatch, servers, shares_state, proxy, why, fix):
    monkeypatch.setattr(web_config, "nginx_text", lambda: proxy)
    state = {"current/storage/logs/octane-server-state.json": f'{{"masterProcessId": {NO_PID + 10}}}'}
    site, workers, table = Site(write(tmp_path, state if shares_state else {})), [], {}
    for number, server in enumerate(servers):
        argv = ("php", "artisan", "octane:start", f"--port={8000 + number}")
        workers.append(Worker(Process(NO_PID + number, 1, argv), kinds.parse(argv), "a"))
        table[NO_PID + 10 + number] = Process(NO_PID + 10 + number, NO_PID + number, tuple(server.split()))
    gap = setup.gap(site, Observation(0, workers, [], table))
    assert bool(gap) == bool(why)
    assert not gap or (why in gap.message and gap.fix.startswith(fix))


@pytest.mark.parametrize("sent", ["not base64", "W10=", "eyJyZWxlYXNlIjogW119"])
def test_a_mangled_beacon_is_named(sent):
    with pytest.raises(Failure, match="X-Deployer-Beacon"):
        beacon.read({"x-deployer-beacon": sent})


def test_a_beacon_may_say_more_than_we_know():
    sent = base64.b64encode(b'{"release": "1", "script": "s", "pid": 2, "writable": true, "later": 0}').decode()
    assert beacon.read({"x-deployer-beacon": sent}) == beacon.Signal("1", "s", 2, True)
