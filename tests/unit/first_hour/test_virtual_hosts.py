"""Reading the web server's files, and what is made of them."""

import random

import pytest

from deployer.agent.needs import virtual_hosts, web_config
from deployer.agent.needs.web_config import WebServer
from deployer.client.init import nginx
from deployer.protocol.needs import NginxSite

PUBLIC = "/srv/shop/current/public"
PHP = "location ~ \\.php$ { fastcgi_pass 127.0.0.1:9000; }"
DEFAULT = "server { listen 80 default_server; server_name _; root /var/www/html; }"
CERTBOT = (
    "server { listen 80; server_name shop.test; if ($host = shop.test) { return 301 https://$host; } return 404; }"
)


def site(names="shop.test", listen="80", root=PUBLIC, php=PHP):
    return f"server {{ listen {listen}; server_name {names}; root {root}; {php} }}\n"


def read(directory, text):
    (directory / "sites").mkdir(exist_ok=True)
    (directory / "sites/all").write_text(text)
    (directory / "fastcgi_params").write_text("fastcgi_param HTTPS $https if_not_empty;")
    (directory / "nginx.conf").write_text("events {}\nhttp { include sites/*; }\nstream { server { listen 80; } }")
    return web_config.of_nginx(str(directory / "nginx.conf"))


@pytest.mark.parametrize(
    ("text", "url", "said"),
    [
        (DEFAULT + site(), "http://shop.test", None),
        (DEFAULT + site(), "https://Shop.test/up", None),
        (DEFAULT + site(root=f'"{PUBLIC}/"'), None, None),
        (site("_") + site("blog.test", root="/srv/blog"), "http://shop.test", None),
        (DEFAULT + site("*.shop.test"), "http://www.shop.test", None),
        (DEFAULT + site(".shop.test"), "http://shop.test", None),
        (DEFAULT + site('"~^(?<tenant>\\w{2,})\\.shop\\.test$"'), "http://eu.shop.test", None),
        (DEFAULT + CERTBOT + site(listen="[::]:443 ssl"), "http://shop.test", None),
        (DEFAULT + site(listen="127.0.0.1:8080"), "http://shop.test:8080", None),
        (DEFAULT + site(php="location @octane { proxy_pass http://127.0.0.1:8000; }"), "http://shop.test", None),
        ("server { server_name shop.test; location / { proxy_pass http://apache; } }", "http://shop.test", None),
        (DEFAULT + site(root="${base}/public"), "http://shop.test", None),
        (DEFAULT + "include /no/such/file;", "http://shop.test", None),
        (DEFAULT, "http://shop.test", "no virtual host"),
        (DEFAULT + "# " + site(), None, "no virtual host"),
        (DEFAULT + site(), "http://localhost", "APP_URL leads to localhost, but nginx serves this site as shop.test."),
        (DEFAULT + site(), "http://shop.test:8000", "as shop.test on port 80."),
        (site("*.test") + site(root="/srv/old"), "http://shop.test", "APP_URL leads to shop.test"),
        (DEFAULT + site(root="/srv/shop/public"), "http://shop.test", "serves shop.test from /srv/shop/public, not"),
        (DEFAULT + site(php=""), "http://shop.test", "no fastcgi_pass"),
        (site(php="fastcgi_pass unix:/no/php7.4-fpm.sock;"), None, "/no/php7.4-fpm.sock, which does not exist"),
    ],
)
def test_nginx(tmp_path, text, url, said):
    gap = virtual_hosts.gap(WebServer("nginx", read(tmp_path, text)), PUBLIC, url)
    assert said in gap.message if said else gap is None


def test_a_file_that_nginx_has_not_loaded(tmp_path):
    hosts, written = read(tmp_path, site()), (tmp_path / "sites/all").stat().st_mtime
    assert "has changed since" in virtual_hosts.gap(WebServer("nginx", hosts, written - 60), PUBLIC, None).message
    assert virtual_hosts.gap(WebServer("nginx", hosts, written + 1), PUBLIC, None) is None


def test_apache(tmp_path):
    host = '<VirtualHost *:80>\n ServerName %s\n ServerAlias www.%s\n DocumentRoot "%s"\n</VirtualHost>\n'
    (tmp_path / "a.conf").write_text(host % ("a.test", "a.test", "/srv/a") + host % ("shop.test", "shop.test", PUBLIC))
    server = WebServer("Apache", web_config.of_apache([str(tmp_path / "a.conf")]))
    assert virtual_hosts.gap(server, PUBLIC, "https://www.shop.test") is None
    assert "as shop.test, www.shop.test" in virtual_hosts.gap(server, PUBLIC, "http://localhost").message
    assert "no virtual host" in virtual_hosts.gap(server, "/srv/new/current/public", None).message


def test_our_own_block_reads_back_whatever_the_path_and_no_damage_crashes_the_reader(tmp_path):
    chance = random.Random(1)
    for _ in range(200):
        root = "/srv/" + "".join(chance.choices("ab #;{}'é", k=6))
        block = nginx.block(NginxSite("", "shop.test", 80, root, "unix:/run/a.sock", True, False))
        [host] = read(tmp_path, block)
        assert (host.roots, host.names, host.php) == ([root], ["shop.test"], ["unix:/run/a.sock"])
        damaged = "".join(character for character in block if chance.random() > 0.03)
        virtual_hosts.gap(WebServer("nginx", read(tmp_path, damaged)), PUBLIC, "http://shop.test")
