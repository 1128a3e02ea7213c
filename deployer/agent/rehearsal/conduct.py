"""One run's rehearsal: what it starts side by side, and what it makes of the answers."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Callable, NamedTuple, Sequence

from ...protocol import cuts
from ...protocol.failure import Failure
from ..app import start_ahead
from ..background import Background
from ..php import app as php_app
from ..php.rehearsal import questions as php
from ..release import losses
from ..site.state import State
from ..steps import files
from ..web import http
from . import code, queues, served, verdicts
from .pages import Pages, missing_assets
from .runner import WORKER, Runner
from .server import Server, Thrown
from .source import Source
from .verdicts import BLAME, KNOWN, LATER, PASS, UNSURE, Page

if TYPE_CHECKING:
    from ..run import Run

_MOST_SHOWN = 20
_FIX = "Fix it, and deploy again."
_SCHEMA_ERROR = "QueryException"
_SCRIPTS = "rehearsal"


class Outcome(NamedTuple):
    """Of the pages that were asked for. The first two hold a failure for each URL."""

    broken: dict[str, Failure]
    bare: dict[str, Failure]  # They lack assets.
    well: list[str]


def listing(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_SHOWN} more"] if len(lines) > _MOST_SHOWN else []
    return "\n".join([*lines[:_MOST_SHOWN], *more])


class Rehearsal:
    """Each part begins in the background, as soon as the release has what that part needs."""

    def __init__(self, run: Run) -> None:
        """Once the release has its directory."""
        self._run, self._context = run, run.context
        new, live = run.record.id, run.previous if run.previous != run.record.id else None
        self._new, self._server = Runner(run.context.php, run.site.release(new)), Server(run.context, new)
        self._live, self._live_server = None, Server(run.context, live) if live else None
        if live:
            self._live = code.Live(Runner(run.context.php, run.site.release(live)), lambda: run.context.app(live))
        self._live_release, self._is_loading = live, False
        self._pages: Pages | None = None
        self._live_pages: Pages | None = None
        self._headers: dict[str, str] = {}
        self._worker: Background[dict[str, Failure | None]] | None = None
        self._served_before: Background[list[str]] | None = None
        self._asked_of_live: set[str] = set()
        self.passed: list[str] = []
        self.passed_on: set[str] = set()  # The migrations that had run by then.
        self.is_down = False
        self.put_off: list[str] = []  # The pages that are not checked yet.
        self.unsure: dict[str, Failure] = {}
        self._asking: Background[object] = Background(self._warm)

    def start_ahead(self) -> None:
        """For the classes, and for the worker."""
        for _ in range(2):
            start_ahead(self._context.php, self._new.directory)

    def load(self) -> None:
        """Once vendor/ is whole."""
        if not self._is_loading:
            self._is_loading, self._feeds = True, losses.feeds_in(self._run.observations[-1])
            self._classes = Background(lambda: code.load_classes(self._new, self._source, self._live))
            self._ask_next(self._warm)
            self._new.started(*WORKER)

    @cached_property
    def _source(self) -> Source:
        trees, live = self._run.trees, self._live_release
        return Source(self._new.directory, trees.source(self._run.record.id), trees.source(live) if live else {})

    def _warm(self) -> None:
        if self._context.serves_web:
            self._server.warm(self._known_scripts)

    @cached_property
    def _known_scripts(self) -> list[str]:
        """Those that the last rehearsal's pages needed. They only save time, so their file may be amiss."""
        known: list[str] = []
        needed = self._server.scripts

        def remember() -> None:
            with suppress(OSError):
                State(self._run.site.state).write(_SCRIPTS, {"scripts": list(needed)})

        with suppress(OSError, Failure):
            known = (State(self._run.site.state).read(_SCRIPTS) or {}).get("scripts", [])
        self._context.afterwards.append(lambda: remember() if needed and list(needed) != known else None)
        return known

    def boot(self) -> None:
        """Once the caches are built."""

        def read() -> tuple[str | None, dict[str, php.Reference]]:
            return php.login_path(self._new.app) if self._context.serves_web else None, code.read_routes(self._new)

        self._routes = Background(read)

    def begin(self) -> None:
        """Once the release is whole."""
        web, app = self._run.web, self._context.app(self._run.record.id)
        if web and app.boots and self.is_let_in():
            self._pages = Pages(web, self._server, self._headers)
            self._live_pages = Pages(web, self._live_server, self._headers) if self._live_server else None
            self._ask_next(partial(self._pages.page, web.url))
            if self._live and not (self._run.has_switched or self._run.is_rehearsal):
                self._served_before = Background(lambda: served.working(web, self.urls[1:]))
        self._code = Background(self._examine)

    @property
    def urls(self) -> list[str]:
        web = self._run.web
        if not (web and self._pages):
            return []
        paths = ["/", self._routes.result()[0], *web.settings.pages]
        return list(dict.fromkeys([web.url, *(web.base + path for path in paths if path)]))

    def _examine(self) -> tuple[code.Findings, queues.Jobs | None]:
        found = code.examine(self._new, self._source, self._classes, self._routes.result()[1])
        return found, queues.read(self._new, self._feeds, self._source.may_lack_classes) if self._live else None

    def go_ahead(self) -> None:
        """Once it is known whether the rest must wait for a migration."""
        self._ask_next(self._ask_the_live_release if self._run.pending else self._ask_for_all)
        if not self._run.pending:
            self._worker = Background(self._try_workers)

    def _ask_next(self, ask: Callable[[], object]) -> None:
        earlier = self._asking
        self._asking = Background(lambda: (earlier.result(), ask()))

    def _ask_the_live_release(self) -> None:
        for url in self.urls:
            self._live_page(url)

    def _ask_for_all(self) -> None:
        for url in self.urls:
            assert self._pages
            status = self._pages.page(url).status
            if not 0 < status < 400:
                self._live_page(url)
            if not status:
                break

    def _live_page(self, url: str) -> Page | None:
        is_new = url not in self._asked_of_live
        self._asked_of_live.add(url)
        page = self._live_pages.page(url) if self._live_pages else None
        if self._live_pages and page and page.has_failed and is_new and not self._run.has_switched:
            with files.as_the_live_release_has_them(self._run) as did_differ:
                return self._live_pages.page(url, again=did_differ)
        return page

    def is_let_in(self) -> bool:
        """Past maintenance mode, as it is now."""
        down = php_app.down(self._context.app(self._run.record.id))
        self._headers.clear()
        self._headers.update({"Cookie": f"laravel_maintenance={down.cookie}"} if down and down.cookie else {})
        self.is_down = bool(down and not down.cookie)
        return not self.is_down

    def live_health_status(self) -> int:
        self._asking.result()
        return self._live_pages.page(self.urls[0]).status if self._live_pages else 0

    def of_code(self) -> tuple[list[Failure], str]:
        """What is wrong, and what was seen."""
        found, jobs = self._code.result()
        if self._run.pending:  # A schedule may be read from a table that this release is yet to create.
            unresolved = {key: fault for key, fault in found.unresolved.items() if "SQLSTATE" not in fault.message}
            found = found._replace(unresolved=unresolved)
        blamed, noted = code.judge(found, self._source, self._live)
        if noted and not self._run.is_rollback:
            self._context.note(f"With no live release to compare it with, this may not matter:\n{listing(noted)}")
        failures = []
        if blamed:
            failures.append(Failure(f"The release's code is broken:\n{listing(blamed)}", _FIX))
        seen = f"{len(found.classes) - len(found.unloadable):,} classes load; routes, listeners and schedule resolve"
        if jobs and self._live:
            lost = queues.stranded(jobs, self._live)
            if lost:
                failures.append(Failure(f"{listing(lost)}\nWe read {jobs.extent}.", queues.WAYS_OUT))
            if jobs.unseen and self._source.has_removed_code:
                self._context.note(f"Waiting jobs may need a class that was removed.\n{listing(jobs.unseen)}")
            seen += f"; read {jobs.extent}"
        return failures, seen

    def of_health_early(self) -> list[Failure]:
        """Before any migration: what none could mend."""
        self._asking.result()
        page = self._pages.page(self.urls[0]) if self._pages else None
        if not page or page.may_need_migration or (page.has_failed and not page.is_in_the_code):
            return []
        url = self.urls[0]
        return [self._failure(url, page)] if self._verdict(url, page, is_early=True) == BLAME else []

    def of_pages(self, urls: Sequence[str], is_early: bool, is_stale: bool) -> Outcome:
        """`is_stale`: a migration or a hook has run since the first of them were asked for."""
        outcome, pages, web = Outcome({}, {}, []), self._pages, self._run.web
        self.put_off, self.passed_on = [], set(self._run.applied)
        if not (pages and web):
            return outcome
        self._asking.result()
        for url in urls:
            page = pages.page(url, again=is_stale)
            verdict = self._verdict(url, page, is_early)
            if verdict == BLAME and page.status and not page.is_in_the_code:
                page = pages.page(url, again=True)  # A provider may have had a hiccup.
                verdict = self._verdict(url, page, is_early)
            if verdict == PASS:
                self._check_assets(url, outcome)
                self._note_if_closed(url, page)
            elif verdict == LATER:
                self.put_off.append(url)
            elif self._run.is_rollback:  # An earlier release may well lack a page.
                self.unsure.update({url: self._failure(url, page)} if page.has_failed else {})
            elif verdict == BLAME:
                outcome.broken[url] = self._failure(url, page)
                if not page.status and not self._run.config.hooks:
                    break  # The others may take as long.
            elif verdict == UNSURE or (not page.is_health and web.serves(url)):  # Then only our way of asking fails.
                self.unsure[url] = self._failure(url, page)
            elif not page.is_health:
                self._context.note(f"{http.shown(url)} {page.complaint}, and is no better on the live release.")
        return outcome

    def served_before(self) -> list[str]:
        """The pages that the web tier served for the live release."""
        return self._served_before.result() if self._served_before else []

    def of_served_pages(self) -> tuple[list[Failure], list[Failure]]:
        """Once the release is live: the failures that are its own, and those that may be."""
        blamed: list[Failure] = []
        doubted: list[Failure] = []
        web, pages = self._run.web, self._pages
        for url in self.passed:
            is_comparable = url in self.served_before()
            if not (web and pages) or url == web.url or url in self.put_off or (self._live and not is_comparable):
                continue
            if failure := served.failure_of(web, url, must_reach=is_comparable):
                # Unless the page has begun to fail everywhere, or the web tier has no room for any.
                is_own = is_comparable and not isinstance(failure, http.Silent) and web.serves(web.url)
                (blamed if is_own and not pages.page(url, again=True).complaint else doubted).append(failure)
        return blamed, doubted

    def _note_if_closed(self, url: str, page: Page) -> None:
        """A new login may be meant."""
        live = self._live_page(url) if page.status in verdicts.CLOSED else None
        if live and live.status == 200:
            self._context.note(f"{http.shown(url)} answers {page.status}, where the live release answers 200.")

    def _verdict(self, url: str, page: Page, is_early: bool) -> str:
        live = self._live_page(url) if page.complaint else None
        verdict, web = verdicts.judge(page, live, is_early), self._run.web
        # The health check would fail after the switch, unless only our way of asking makes both releases fail it.
        if verdict == KNOWN and page.is_health and not page.has_failed and web and web.was_unwell:
            return LATER if is_early and page.may_need_migration else BLAME
        return verdict

    def _failure(self, url: str, page: Page) -> Failure:
        live = None if self._run.is_rollback else self._live_page(url)
        before = f" The live release answers {live.status}." if live and not live.complaint else ""
        is_setting = page.is_health and not page.has_failed and not before
        return Failure(
            f"On release {self._run.record.id}, {http.shown(url)} {page.complaint}.{before}",
            "Check `health.url` in deploy.toml." if is_setting else _FIX,
            self._describe(page.visit.thrown) if page.visit.thrown and page.has_failed else "",
        )

    def _describe(self, thrown: Thrown) -> str:
        line = thrown.line
        if thrown.file.endswith(".blade.php"):
            line = php.line_in_view(self._context.app(self._run.record.id), thrown.file, line)
        return f"{thrown.file}:{line}: {thrown.kind}: {cuts.beginning(self._context.redact(thrown.message), 1000)}"

    def _check_assets(self, url: str, outcome: Outcome) -> None:
        assert self._run.web and self._pages
        missing = missing_assets(self._run.web, url, self._pages, self._live_pages, self.urls, self._source)
        blamed = [path for path in missing if missing[path]]
        message = f"{http.shown(url)} links what release {self._run.record.id} does not have:\n"
        if blamed:
            fix = "Commit it. Or, if a build makes it, name that in `build.local` and its output in `build.include`."
            outcome.bare[url] = Failure(message + listing(blamed), fix)
            return
        if missing:
            self._context.note(message + listing(list(missing)))
        outcome.well.append(url)
        self.passed += [url] * (url not in self.passed)

    def _try_workers(self) -> dict[str, Failure | None]:
        self._code.result()  # It has the worker's process until then.
        if not self._context.needs_workers:
            return {}
        connections = queues.in_use(self._new.app.facts, self._feeds)
        return {
            name: queues.try_worker(self._new, name, self._run.config.workers.start_timeout) for name in connections
        }

    def of_worker(self, is_early: bool) -> tuple[list[Failure], str]:
        failures, seen, timeout = [], "", self._run.config.workers.start_timeout
        for connection, failure in (self._worker.result() if self._worker else self._try_workers()).items():
            if not failure:
                seen = "a worker polls"
            elif is_early and _SCHEMA_ERROR in failure.detail:
                seen = "a worker is not checked yet"
            elif self._live and queues.try_worker(self._live.runner, connection, timeout):
                self._context.note(f"{failure.message} It is no better on the live release.\n{failure.detail}".strip())
            else:
                failures.append(failure)
        return failures, seen

    def rest(self, seconds: float = 0) -> None:
        """End the processes, and wait that long for each server. A page that is asked for later starts its own."""
        self._asking.wait(1)  # Until its server has started, there is none to end.
        for runner in filter(None, [self._new, self._live and self._live.runner]):
            runner.close()
        for server in filter(None, [self._server, self._live_server]):
            server.close(seconds)
