"""Octane on a lab server, behind nginx: the app's own if it has one (see LAB_APP), and otherwise the lab's stand-in."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from lab import faults
from lab.project import Project
from lab.server import Server
from lab.system import wait_until
from lab.workers import CURRENT

STAND_IN = Path(__file__).parent / "octane_stand_in"
OCTANE = f"/usr/bin/php {CURRENT}/artisan octane:start --workers=2 --task-workers=1"
# A cached config reads no environment, so this cannot be in config/octane.php.
OWN_STATE_FILE = "if ($file = getenv('OCTANE_STATE_FILE')) config(['octane.state_file' => $file]);"
NGINX = """\
upstream octane {
%s}
server {
    listen 80 default_server;
    location / {
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        proxy_pass http://octane;
    }
}
"""


def install(project: Project) -> None:
    """Commit Octane. `start` needs a live release that has it."""
    provider = r"Laravel\Octane\OctaneServiceProvider"
    if r"Laravel\\Octane" not in project.read("composer.json") + project.read("composer.lock"):
        provider = r"App\OctaneStandIn\Provider"
        shutil.copytree(STAND_IN, project.path / "app/OctaneStandIn")
        project.write("config/octane.php", "<?php\n\nreturn ['server' => 'swoole', 'tables' => [], 'warm' => []];\n")
    project.replace("bootstrap/providers.php", "];", f"    {provider}::class,\n];")
    project.replace("routes/web.php", "Route::get('/slow'", "Route::any('/slow'")
    faults.on_boot(project, OWN_STATE_FILE)


def start(server: Server, ports: Sequence[int] = (8000,), reloads: bool = True, upstream: str = "max_fails=0") -> None:
    """A systemd unit `octane-PORT` for each port, and nginx in front of them all."""
    for port in ports:
        variables = [f"APP_BASE_PATH={CURRENT}"] * reloads + [f"OCTANE_STATE_FILE=/tmp/{port}.json"] * (len(ports) > 1)
        command = f"{OCTANE} --port={port}"
        server.systemd(
            f"octane-{port}", 1, command, kind="plain", Environment=" ".join(variables), StartLimitIntervalSec=0
        )
    servers = "".join(f"    server 127.0.0.1:{port} {upstream};\n" for port in ports)
    server.write("/etc/nginx/sites-available/default", NGINX % servers)
    server.run("systemctl restart nginx")
    wait_until(lambda: all(releases(server, port) for port in ports), what="Octane to answer")


def releases(server: Server, port: int = 8000) -> set[str]:
    """Those that one instance answers from. It is asked side by side, to reach each of its workers."""
    script = f"curl -s -m 20 --parallel --parallel-immediate 'http://127.0.0.1:{port}/slow?seconds=0.05&n=[1-6]'"
    words = server.run(script, check=False).stdout.replace("<", " ").split()
    return {word.removeprefix("release=") for word in words if word.startswith("release=")}
