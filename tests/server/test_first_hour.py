"""A server that lacks something: `init` names the cause beforehand, and a deploy names the same one."""

import json
import re

from lab import SITE
from lab.server import ENV
from lab.system import wait_until

PUBLIC = f"{SITE}/current/public"


def init(project):
    [host] = project.run("init", "--json").expect(0).json["hosts"]
    return [problem["message"] for problem in host["problems"]]


def refusal(project):
    result = project.run("deploy", "--json")
    assert result.code, result
    return result.json["hosts"][0]["problems"][0]


def install_block(server, printed):
    """As the lines above it say."""
    file, command, block = re.search(
        r"(?s)# Save this as (\S+), then run: (.*?)\n.*?(server \{.*?\n\})", printed
    ).groups()
    assert not server.exists(file)
    server.write(file, block)
    before = set(server.run("pgrep -f '^nginx: worker'").stdout.split())
    server.run(command)
    wait_until(lambda: not before & set(server.run("pgrep -f '^nginx: '").stdout.split()), what="nginx to reload")


def use_debians_default_site(server):
    site = "server { listen 80 default_server; server_name _; root /var/www/html; }"
    server.write("/etc/nginx/sites-available/default", site)
    server.run("systemctl restart nginx")


def test_no_virtual_host_then_the_printed_one_then_a_wrong_app_url(server, project):
    use_debians_default_site(server)
    server.run("sed -i 's#^listen = .*#listen = /run/php/$pool-site.sock#' /etc/php/*/fpm/pool.d/www.conf")
    server.run("systemctl restart php-fpm")
    server.write("/etc/nginx/sites-enabled/app", "server { server_name other.test; root /srv/other; }")
    missing = f"nginx has no virtual host whose root is {PUBLIC}."
    printed = project.run("init").expect(0).stdout
    assert missing in printed
    assert refusal(project)["message"] == missing

    install_block(server, printed)
    server.set_env(APP_URL="http://ap.test")
    wrong = "APP_URL leads to ap.test, but nginx serves this site as app.test."
    assert init(project) == [wrong]
    assert refusal(project)["message"] == wrong
    assert server.current() is None

    server.set_env(APP_URL="http://app.test")
    assert init(project) == []
    project.write("public/uploads/evil.php", "<?php echo 6 * 7;")
    project.write("public/.secret", "hidden")
    project.change()
    project.run("deploy").expect(0)
    assert (server.get().release, server.get().version) == (server.current(), "v2")
    statuses = [server.get(path).status for path in ("/notes", "/robots.txt", "/uploads/evil.php", "/.secret")]
    assert statuses == [200, 200, 404, 404]

    project.configure({"workers": {"mode": "none"}})
    result = project.run("env-set", "APP_URL=http://ap.test")
    assert result.code and wrong in result.output

    # A release that is broken by itself is not blamed on the server.
    project.replace("public/index.php", "<?php", "<?php http_response_code(404); exit;")
    project.commit()
    assert "nginx" not in refusal(project)["message"]


def test_web_servers_in_other_states(server, project):
    server.run("ln -s php-fpm.sock /run/php/php7.4-fpm.sock; sed -i s/php-fpm/php7.4-fpm/ /etc/nginx/sites-available/*")
    server.run("systemctl restart nginx")
    assert f"nginx serves {PUBLIC}, with PHP 7.4" in project.run("init").expect(0).stdout
    server.run("rm /run/php/php7.4-fpm.sock")
    gone = "/etc/nginx/sites-enabled/default passes PHP to /run/php/php7.4-fpm.sock, which does not exist."
    assert init(project) == [gone]
    assert refusal(project)["message"] == gone
    server.run("rm /etc/nginx/sites-enabled/default")
    assert "/etc/nginx/sites-available/default is not enabled" in project.run("init").expect(0).stdout
    server.run("systemctl stop nginx")
    assert init(project) == ["No web server is running."]
    server.use_apache()
    assert f"Apache serves {PUBLIC}" in project.run("init").expect(0).stdout


def test_missing_extensions_and_an_old_php(server, project):
    version = server.run("php -r 'echo PHP_VERSION;'").stdout
    original = project.read("composer.lock")

    def require(**requirements):
        lock = json.loads(original)
        lock["packages"][0]["require"] = {name.replace("_", "-"): value for name, value in requirements.items()}
        project.write("composer.lock", json.dumps(lock, indent=4))
        project.commit()

    require(php="^7.4 || ^99", ext_gd="*", ext_xsl="*", ext_json="*")
    expected = [
        f"lab/framework needs php ^7.4 || ^99, and `php` has {version}.",
        f"PHP {version} lacks the extensions gd (for lab/framework), xsl (for lab/framework).",
    ]
    assert init(project) == expected
    problem = refusal(project)
    assert problem["message"].splitlines() == expected
    assert expected[1] in project.run("rehearse", "--json").expect(1).stdout
    assert re.search(r"apt install php8\.\d-gd && sudo phpenmod -v 8\.\d xsl", problem["fix"])

    require(php="^8.0", ext_json="*")
    for extension, setting in ("redis", "QUEUE_CONNECTION=redis"), ("pdo_sqlite", "DB_CONNECTION=sqlite"):
        server.run(f"phpdismod {extension}")
        lacks = f"PHP {version} lacks the extension {extension} (for {setting})."
        assert init(project) == [lacks]
        problem = refusal(project)
        assert problem["message"] == lacks
        server.run(problem["fix"].partition("run: ")[2])
    assert server.current() is None
    assert init(project) == []


def test_the_database_and_the_queue_are_tried_with_the_settings_that_will_be_pushed(server, project):
    mysql, postgres = server.start_mariadb(), server.start_postgresql()
    server.run(f"rm {SITE}/shared/.env")
    assert "Not checked, and left to the deploy: APP_URL, database, queue." in project.run("init").expect(0).stdout

    def problems(**settings):
        project.write(".env.production", ENV + "".join(f"{name}={value}\n" for name, value in settings.items()))
        result = project.run("init", "--json", "--verbose").expect(0)
        assert "database-password" not in result.output
        return " ".join(problem["message"] for problem in result.json["hosts"][0]["problems"])

    assert problems(**mysql) == problems(**postgres) == ""
    assert problems(**mysql | {"DB_DATABASE": "shop"}).endswith(":3306, has no such database.")
    assert problems(**postgres | {"DB_DATABASE": "shop"}).endswith(":5432, has no such database.")
    server.run("""runuser -u postgres -- psql -c 'create database shop' -c 'revoke all on database shop from public'""")
    assert problems(**postgres | {"DB_DATABASE": "shop"}).endswith(":5432, refuses the login.")
    assert problems(**postgres | {"DB_PASSWORD": "other-database-password"}).endswith("refuses the login.")
    server.run("redis-cli config set requirepass redis-database-password")
    found = problems(**mysql | {"DB_USERNAME": "nobody"}, APP_URL="http://localhost")
    assert re.fullmatch(r"APP_URL is http://localhost, .* refuses the login\. Redis at .* refuses: NOAUTH .*", found)
    assert problems(REDIS_PASSWORD="redis-database-password") == ""
    found = problems(**mysql, DB_PORT=3307, REDIS_PORT=6380)
    assert re.fullmatch(r".*:3307, does not answer\. Redis at 127.0.0.1:6380, .* Connection refused\.", found)
    assert not server.exists(f"{SITE}/.deployer")
    assert "Add .env.production to .gitignore" in project.run("init").stdout
    project.write(".gitignore", ".env.production")
    assert ".gitignore" not in project.run("init").stdout
