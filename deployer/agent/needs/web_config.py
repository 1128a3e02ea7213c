"""The virtual hosts, read from nginx's or Apache's own files. `nginx -T` would need root."""

from __future__ import annotations

import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Iterator, NamedTuple, Sequence

from ..processes import procfs

_TOKEN = re.compile(r"""#.*|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([;{}])|((?:\$\{|\\.|[^\s;{])+)""")
_NGINX_FILE = "/etc/nginx/nginx.conf"
_APACHE_FILES = ("/etc/apache2/sites-enabled/*.conf", "/etc/httpd/conf.d/*.conf")
_DEEPEST_INCLUDE = 10


@dataclass
class VirtualHost:
    file: str
    names: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    default_for: list[int] = field(default_factory=list)
    roots: list[str] = field(default_factory=list)
    php: list[str] = field(default_factory=list)  # Where it sends scripts.
    is_proxy: bool = False


class WebServer(NamedTuple):
    name: str
    hosts: Sequence[VirtualHost] | None  # None when its files could not be read.
    loaded_at: float = 0


def running() -> WebServer | None:
    processes = list(procfs.scan().values())
    for process in processes:
        if main := _nginx_file(process):
            # A reload replaces the workers.
            loaded_at = max((each.started for each in processes if each.parent == process.pid), default=0)
            return WebServer("nginx", of_nginx(main), loaded_at)
    if any(os.path.basename(process.argv[0]) in ("apache2", "httpd") for process in processes):
        return WebServer("Apache", of_apache([path for each in _APACHE_FILES for path in sorted(glob.glob(each))]))
    return None


def may_cache_open_files() -> bool:
    """Whether an nginx runs that has `open_file_cache` on, or a config that we cannot read whole."""
    try:
        return any(
            words[:1] == ["open_file_cache"] and words[1:] != ["off"]
            for main in filter(None, map(_nginx_file, procfs.scan().values()))
            for _, words, _ in _statements(main, os.path.dirname(main), 0)
        )
    except OSError:
        return True


def nginx_text() -> str:
    """All that this account may read of its config, without the comments."""
    main = next(filter(None, map(_nginx_file, procfs.scan().values())), _NGINX_FILE)
    statements = _statements(main, os.path.dirname(main), 0, (OSError,))
    return "\n".join(" ".join(words) + end for _, words, end in statements)


def _nginx_file(process: procfs.Process) -> str | None:
    """Its main config, if the process is nginx's master."""
    master = re.match(r"nginx: master(?:.* -c (\S+))?", " ".join(process.argv))
    return (master[1] or _NGINX_FILE) if master else None


def of_nginx(main: str) -> list[VirtualHost] | None:
    hosts: list[VirtualHost] = []
    inside: list[str] = []
    try:
        for file, words, end in _statements(main, os.path.dirname(main), 0):
            if end == "{":
                inside.append(words[0] if words else "")
                if inside == ["http", "server"]:
                    hosts.append(VirtualHost(file))
            elif end == "}":
                del inside[-1:]
            elif inside[:2] == ["http", "server"] and len(words) > 1:
                _add(hosts[-1], words[0], words[1:])
    except OSError:
        return None
    for host in hosts:
        host.ports = host.ports or [80]
    return hosts


def _statements(
    file: str, prefix: str, depth: int, passed_over: tuple[type[OSError], ...] = ()
) -> Iterator[tuple[str, list[str], str]]:
    text = ""
    with suppress(*passed_over), open(file, errors="replace") as opened:
        text = opened.read()
    words: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[3] == ";" and len(words) == 2 and words[0] == "include" and depth < _DEEPEST_INCLUDE:
            pattern = os.path.join(prefix, words[1])
            if "*" in os.path.basename(pattern) and os.path.isdir(os.path.dirname(pattern)):
                with suppress(*passed_over):
                    os.listdir(os.path.dirname(pattern))  # glob takes a closed directory for an empty one.
            for included in sorted(glob.glob(pattern)) if re.search(r"[*?[]", pattern) else [pattern]:
                yield from _statements(included, prefix, depth + 1, passed_over)
            words = []
        elif token[3]:
            yield file, words, token[3]
            words = []
        elif token.lastindex:
            words.append(token[token.lastindex])


def _add(host: VirtualHost, directive: str, values: list[str]) -> None:
    if directive == "server_name":
        host.names += values
    elif directive == "listen":
        last = values[0].rpartition(":")[2]
        host.ports.append(int(last) if last.isdigit() else 80)
        if {"default_server", "default"} & set(values):
            host.default_for.append(host.ports[-1])
    elif directive in ("root", "alias"):
        host.roots.append(values[0])
    elif directive == "fastcgi_pass":
        host.php.append(values[0])
    elif directive == "proxy_pass":
        host.is_proxy = True


def of_apache(files: Sequence[str]) -> list[VirtualHost] | None:
    hosts = []
    for file in files:
        try:
            with open(file, errors="replace") as opened:
                text = re.sub(r"(?m)^\s*#.*", "", opened.read())
        except OSError:
            return None
        for addresses, body in re.findall(r"(?is)<VirtualHost([^>]*)>(.*?)</VirtualHost>", text):
            names = " ".join(re.findall(r"(?im)^\s*Server(?:Name|Alias)\s+(.*)", body)).replace('"', "").split()
            ports = [int(port) for port in re.findall(r":(\d+)(?:\s|$)", addresses)] or [80, 443]
            roots = [root.strip('"') for root in re.findall(r"(?im)^\s*(?:DocumentRoot|Alias\s+\S+)\s+(.*\S)", body)]
            is_proxy = bool(re.search(r"(?im)^\s*ProxyPass\s", body))
            hosts.append(VirtualHost(file, names, ports, [], roots, ["Apache's own handler"], is_proxy))
    return hosts or None  # Its main configuration may serve the site.
