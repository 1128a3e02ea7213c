"""A virtual host for nginx that fits one server."""

import re

from deployer.protocol.needs import NginxSite

_BLOCK = """\
server {
%(listen)s
    server_name %(name)s;
    root %(root)s;
    index index.php;
    charset utf-8;

    location / {
        try_files $uri $uri/ /index.php?$query_string;
    }

    # Only the scripts at the top of public/ run, so an upload never does.
    location ~ ^/[^/]+\\.php$ {
        try_files $uri =404;
        include fastcgi_params;
        # $realpath_root: each request goes to the release that is live then.
        fastcgi_param SCRIPT_FILENAME $realpath_root$fastcgi_script_name;
        fastcgi_param DOCUMENT_ROOT $realpath_root;
        fastcgi_pass %(php)s;
        fastcgi_buffer_size 32k;
        fastcgi_buffers 16 32k;
    }

    location ~ (\\.php$|/\\.(?!well-known/)) {
        return 404;
    }
}"""


def block(site: NginxSite) -> str:
    addresses = [str(site.port), f"[::]:{site.port}"][: 1 + site.has_ipv6]
    listen = "\n".join(f"    listen {address};" for address in addresses)
    return _BLOCK % {"listen": listen, "name": site.name or "_", "root": _word(site.root), "php": _word(site.php)}


def advice(site: NginxSite) -> list[str]:
    lines = [f"Save this as {site.file}, then run: sudo nginx -t && sudo systemctl reload nginx"]
    lines += [] if site.name else ["Put the site's name in place of _, as in APP_URL."]
    return lines + ([f"For HTTPS, then run: sudo certbot --nginx -d {site.name}"] if site.wants_tls else [])


def _word(text: str) -> str:
    return text if re.fullmatch(r"[\w/.:@+-]+", text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
