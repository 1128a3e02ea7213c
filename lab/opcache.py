"""Deploy 50 times on PHP's default OPcache size, and see that the live release stays cached and pages stay fast."""

import json
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from lab.network import Lab
from lab.project import Project
from lab.server import Server

DEPLOYS = 50
# Of the files that a page has loaded, those that OPcache does not hold.
ROUTE = """
Route::get('/opcache', fn () => [
    'uncached' => count(array_filter(
        get_included_files(), fn ($file) => $file[0] === '/' && ! opcache_is_script_cached($file)
    )),
    'restarts' => array_sum(array_intersect_key(opcache_get_status(false)['opcache_statistics'] ?? [], array_flip(
        ['oom_restarts', 'hash_restarts', 'manual_restarts']
    ))),
]);
"""


def add_route(project: Project) -> None:
    project.write("routes/web.php", project.read("routes/web.php") + ROUTE)
    project.commit("Show what OPcache holds")


def look(server: Server) -> dict[str, int]:
    """After enough requests for OPcache to fill up, start afresh and fill again."""
    for _ in range(4):
        text = server.get("/opcache").text
    return dict(json.loads(text))


def page_milliseconds(server: Server) -> float:
    def once() -> float:
        began = time.perf_counter()
        server.get("/")
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(51))


def main(argv: Sequence[str]) -> int:
    with Lab() as lab, tempfile.TemporaryDirectory() as directory:
        server, project = lab.boot(), Project(Path(directory), lab)
        add_route(project)
        project.configure({"workers": {"mode": "none"}})
        times, uncached = [], 0
        for number in range(1, DEPLOYS + 1):
            project.change()
            project.run("deploy").expect(0)
            time.sleep(2)  # OPcache leaves alone what is newer than opcache.file_update_protection.
            seen = look(server)
            times.append(page_milliseconds(server))
            uncached += seen["uncached"]
            print(
                f"deploy {number}: {seen['uncached']} files uncached, {seen['restarts']} restarts, {times[-1]:.1f} ms"
            )
    first, last = min(times[:3]), min(times[-3:])
    print(f"A page took {first:.1f} ms after the first three deploys, and {last:.1f} ms after the last three")
    return int(uncached > 0 or last > 2 * first)
