"""The rehearsal's steps. What the release is to blame for stops it before any visitor or job has met it."""

from __future__ import annotations

from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Iterator, Sequence
from urllib.parse import urlsplit

from ...protocol.failure import Failure
from .. import hooks
from ..background import Background
from ..rehearsal import CannotServe, served
from ..release.migrations.kinds import LAST
from ..run import Run
from ..site.history import Record
from ..web import beacon, http
from . import files, migrate

if TYPE_CHECKING:
    from ..rehearsal.conduct import Outcome, Rehearsal

_AT_THE_SWITCH = ("before switch", "after switch", "before health")
_WAYS_PAST = {"deploy": "If the rehearsal is wrong, add --skip-rehearsal.", "env-push": "If you mean it, add --force."}


def get_ahead(run: Run) -> None:
    if not run.options.skip_rehearsal:
        _made(run).start_ahead()


def prepare(run: Run) -> None:
    """Beside the rest of the build, unless a hook may yet change the code."""
    if "after build" not in hooks.moments(run):
        run.context.app(run.record.id, is_early=True)
        if not run.options.skip_rehearsal:
            _started(run)


def boot(run: Run) -> None:
    if not run.options.skip_rehearsal:
        _started(run).boot()


def _started(run: Run) -> Rehearsal:
    _made(run).load()
    return _made(run)


def _made(run: Run) -> Rehearsal:
    from ..rehearsal.conduct import Rehearsal  # A rollback needs it only once it is live.

    run.rehearsal = run.rehearsal or Rehearsal(run)
    return run.rehearsal


def begin(run: Run) -> None:
    if run.rehearsal:
        run.rehearsal.begin()


def go_ahead(run: Run) -> None:
    if run.rehearsal:
        run.rehearsal.go_ahead()


def code(run: Run) -> None:
    """Before any host migrates, which is also the last moment for the live release's own answers."""
    rehearsal = run.rehearsal
    if not rehearsal:
        run.context.note("The rehearsal was skipped (--skip-rehearsal): this release was not tried before its switch.")
        return
    with run.context.step("rehearse") as step:
        _require_reachable(run, rehearsal)
        failures: list[Failure] = []
        with suppress(CannotServe):  # The pages' own step says so.
            failures = rehearsal.of_health_early() if run.pending else []
        try:
            broken, seen = rehearsal.of_code()
        except Failure as failure:  # It hangs, or ends PHP.
            broken, seen = [failure], ""
        _refuse(run, broken or failures)
        if run.pending:
            rehearsal.served_before()
        step.summary = seen


def pages_and_worker(run: Run) -> None:
    rehearsal = run.rehearsal
    if not rehearsal:
        return
    run.fleet.check()
    with run.context.step("rehearse") as step:
        is_early, outcome = _is_early(run), None
        worker = Background(lambda: rehearsal.of_worker(is_early))
        with _doubting(run):
            outcome = rehearsal.of_pages(rehearsal.urls, is_early, is_stale=bool(run.migrates))
        failures, worker_seen = worker.result()
        rehearsal.served_before()
        rehearsal.rest()
        _refuse(run, [*(_due(run, outcome, ["before switch"]) if outcome else []), *failures])
        if rehearsal.is_down:
            run.context.note("The pages were not rehearsed: the site is down, with no --secret to let us in.")
        seen = [f"{_paths(outcome.well)} answered" if outcome and outcome.well else "", worker_seen]
        seen += [f"{_paths(rehearsal.put_off)} not checked yet" * bool(rehearsal.put_off)]
        step.summary = "; ".join(filter(None, seen)) or "no pages and no worker here"


def after_hooks(run: Run) -> None:
    """Those before the switch may have finished the release."""
    if not run.has_switched and "before switch" in hooks.moments(run):
        _again(run)


def what_was_put_off(run: Run) -> None:
    """After the switch: the pages that a migration may have changed, and those with nothing to compare with."""
    _again(run)
    _ask_the_web_tier(run)


def what_is_left(run: Run) -> None:
    """A migration may have waited for the workers, or be left to another wave or a real deploy."""
    if run.has_switched:
        what_was_put_off(run)
    if run.has_switched and run.rehearsal:
        with _doubting(run):
            blamed, doubted = run.rehearsal.of_served_pages()
            run.doubts += doubted
            _refuse(run, blamed)
    if run.rehearsal and run.rehearsal.put_off:
        paths = _paths(run.rehearsal.put_off)
        run.context.note(f"Not checked: {paths} can work only after a migration or a hook that has not run here.")


def after_rollback(run: Run) -> None:
    """Only once the target is live, so that nothing delays the way back. Its pages must work for an exit 0."""
    with run.tolerating("rehearse the release"), run.context.step("rehearse") as step:
        rehearsal = _started(run)
        rehearsal.boot()
        rehearsal.begin()
        try:
            outcome = rehearsal.of_pages(rehearsal.urls, is_early=False, is_stale=False)
            run.doubts += [*outcome.broken.values(), *outcome.bare.values()]
            urls, is_rehearsed = outcome.well, True
        except CannotServe as failure:
            run.context.note(f"{failure.message} The web tier was asked for them.")
            urls, is_rehearsed = rehearsal.urls, False
        _ask_the_web_tier(run)
        web = run.web
        failures = {url: served.failure_of(web, url, not is_rehearsed) for url in urls if web and url != web.url}
        run.doubts += filter(None, failures.values())
        well = [url for url in urls if not failures.get(url)]
        step.summary = f"{_paths(well)} answered" if well else ""
        for fault in rehearsal.of_code()[0]:
            run.context.note(fault.message)


def end(run: Run) -> None:
    """Its processes would keep a failed release from being removed."""
    if run.rehearsal:
        run.rehearsal.rest(5)


def leave_nothing(run: Run) -> None:
    """For `invoke rehearse`: no release, and no line in the history."""
    run.config.hooks = []  # Nothing was deployed, so nothing failed to be.
    end(run)
    if run.release:
        files.settle(run)
        run.context.close_app(run.record.id)
        run.trees.retire(run.record.id)
        run.history.records.remove(run.record)
        run.record = Record("")
        run.save_history()


def _require_reachable(run: Run, rehearsal: Rehearsal) -> None:
    """A live release of ours has shown this by itself. A hook may yet set the web server up."""
    is_shown = run.previous and beacon.is_in(run.site.release(run.previous))
    may_be_set_up = not hooks.moments(run).isdisjoint(_AT_THE_SWITCH)
    if is_shown or not (run.web and rehearsal.urls) or run.is_octane or may_be_set_up:
        return
    from ..web import reach

    try:
        if run.previous:
            reach.require_for_takeover(run.web, rehearsal.live_health_status())
        else:
            reach.require_for_first_release(run.web)
    except (http.Silent, CannotServe):
        pass  # The later steps say so.


def _again(run: Run) -> None:
    rehearsal = run.rehearsal
    if rehearsal and rehearsal.passed_on != set(run.applied):  # A page may use what a migration has taken away.
        rehearsal.put_off = list(dict.fromkeys([*rehearsal.passed, *rehearsal.put_off]))
    if not rehearsal or not rehearsal.put_off or run.is_going_back or run.is_kept or not rehearsal.is_let_in():
        return
    with run.context.step("rehearse") as step, _doubting(run):
        outcome = rehearsal.of_pages(rehearsal.put_off, _is_early(run), is_stale=True)
        rehearsal.rest()
        _refuse(run, _due(run, outcome, []))
        step.summary = f"{_paths(outcome.well)} answered" if outcome.well else "not checked yet"


def _ask_the_web_tier(run: Run) -> None:
    while run.rehearsal and run.rehearsal.unsure and run.web:
        url, failure = run.rehearsal.unsure.popitem()
        if not run.web.serves(url):
            run.doubts.append(failure)


def _is_early(run: Run) -> bool:
    """An earlier wave serves without what the last one migrates, so that excuses nothing."""
    later = migrate.left_to_last_wave(run)
    due = run.pending if not later or migrate.is_sqlite(run) else [each for each in run.pending if each not in later]
    return any(each.when != LAST and each.name not in run.applied and not each.is_skipped for each in due)


def _due(run: Run, outcome: Outcome, ahead: Sequence[str]) -> list[Failure]:
    """The failures that no hook can mend any more. The other pages are put off."""
    assert run.rehearsal
    if run.is_rehearsal and run.pending:
        ahead = [*ahead, "before migrate", "after migrate"]
    moments = hooks.moments(run)
    may_mend = not moments.isdisjoint(ahead)
    may_publish = may_mend or (not run.has_switched and not moments.isdisjoint(_AT_THE_SWITCH[1:]))
    waiting = {**(outcome.broken if may_mend else {}), **(outcome.bare if may_publish else {})}
    run.rehearsal.put_off += waiting
    return [failure for url, failure in {**outcome.broken, **outcome.bare}.items() if url not in waiting]


def _refuse(run: Run, failures: Sequence[Failure]) -> None:
    if not failures:
        return
    if run.fleet.committed and not run.has_switched:  # A migration has left the live release unable to serve.
        run.doubts += failures
        return
    fixes = [*(failure.fix for failure in failures), _WAYS_PAST.get(run.action, "")]
    texts = [failure.message for failure in failures], fixes, [failure.detail for failure in failures]
    raise Failure(*("\n".join(dict.fromkeys(filter(None, each))) for each in texts))


@contextmanager
def _doubting(run: Run) -> Iterator[None]:
    try:
        yield
    except CannotServe as failure:
        run.doubts.append(Failure(failure.message, "Mend that, or add --skip-rehearsal.", failure.detail))


def _paths(urls: Sequence[str]) -> str:
    return ", ".join(urlsplit(url).path for url in urls)
