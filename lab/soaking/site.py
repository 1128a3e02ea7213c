"""One server of the soak: its deploys, and what was really seen of each."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException

from lab import Project, Server, Traffic
from lab.setups import Setup
from lab.soaking import app
from lab.soaking.releases import BROKEN, GOOD
from lab.traffic import asking

CALM, OUTAGE, BUSY, FATAL = "calm", "a provider fails from the switch on", "PHP-FPM is full", "jobs kill their worker"
WEB_TIERS: dict[str, Callable[[Server], object]] = {
    "nginx": lambda server: None,
    "Apache": Server.use_apache,
    "$document_root": Server.use_document_root,
}
_FAILING_ALL_ALONG = ("/flaky", "/dispatch?mode=fail", "/forgotten", "/dispatch?mode=fail", "/account", "/nowhere")


@dataclass(frozen=True)
class Deploy:
    kind: str
    code: int
    untruth: str  # What belies the exit code.
    harm: dict[str, list[str]]
    requests: int
    jobs: int

    @property
    def fault(self) -> str:
        if self.kind in BROKEN:
            return "false pass" if self.code == 0 else "other" if self.code > 2 or self.untruth else ""
        if self.code == 0:
            return "false pass" if self.untruth else "harm" if self.harm else ""
        return {1: "false refusal", 2: "false rollback"}.get(self.code, "other")


class Site:
    def __init__(self, server: Server, project: Project, setup: Setup) -> None:
        self._server, self._project, self._setup = server, project, setup
        server.set_env(**setup.env)
        if setup.horizon is not None:
            project.use_horizon(setup.horizon)
        app.furnish(project)
        app.job(project, "Gone")
        project.commit()
        project.run("deploy").expect(0)
        for name in "Digest", "Gone":  # The second will exist in no release.
            server.get(f"/queue/{name}?delay=86400")
        project.git("rm", "-q", "app/Jobs/Gone.php")
        project.commit()
        project.run("deploy", "--skip-rehearsal", timeout=600)
        setup.start(server)
        server.wait_for_workers(setup.workers)
        for path in _FAILING_ALL_ALONG:
            server.get(path)

    def deploy(self, kind: str, weather: str) -> tuple[Deploy, str]:
        """Also what the command printed."""
        server, project = self._server, self._project
        before, commit, version = server.current() or "", project.git("rev-parse", "HEAD"), project.change()
        (GOOD | BROKEN)[kind](project)
        project.commit(kind)
        traffic = Traffic(server, requests=8, jobs=2 * self._setup.workers, job_seconds=0.1, paths=app.PAGES, drain=20)
        with self._weather(weather, before), traffic:
            result = project.run("deploy", timeout=600)
            live = server.current() or ""
            untruth = self._setup.untruth(server, live, is_dying=weather == FATAL or result.code != 0)
            traffic.drain = 3 if result.code == 2 else traffic.drain
        if (live != before, server.get("/").version == version) != (result.code == 0,) * 2:
            untruth += f" {live} is live, and was {before}"
        if kind in BROKEN:
            project.git("read-tree", "-u", "--reset", commit)
            project.commit("Take it back")
        return Deploy(kind, result.code, untruth, traffic.problems, traffic.requests, len(traffic.dispatched)), repr(
            result
        )

    def mend(self) -> None:
        """As its owner would, so that one fault is counted once."""
        self._server.run(
            "supervisorctl start all; systemctl reset-failed; systemctl start multi-user.target", check=False
        )
        self._project.run("deploy", "--skip-rehearsal", timeout=600)

    @contextmanager
    def _weather(self, weather: str, live: str) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(asking(self._get, *_FAILING_ALL_ALONG, every=0.7))
            if weather == OUTAGE:
                self._server.write(app.OUTAGE, live)
                stack.callback(self._server.run, f"rm {app.OUTAGE}")
                stack.enter_context(asking(self._get, "/rates", "/queue/Charge", every=0.15))
            for _ in range(5 if weather == BUSY else 0):
                stack.enter_context(asking(self._get, "/slow?seconds=0.5", every=0))
            if weather == FATAL:
                stack.enter_context(asking(self._get, "/queue/Fatal", every=2.5))
            yield

    def _get(self, path: str) -> None:
        with suppress(OSError, HTTPException):
            self._server.get(path)
