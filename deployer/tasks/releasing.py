"""The tasks that put a release live, and look after it."""

from typing import TYPE_CHECKING

from deployer.tasks.command import Call, by_host, command, number

if TYPE_CHECKING:
    from deployer.protocol.releasing import Options

LOCK_WAIT = "Seconds to wait for another deploy to end."
_REF = "The commit, branch or tag to deploy. Default: the stage's `branch`, or HEAD."
_FROM_STAGE = "Deploy the commit that is live on that stage."
_DIR = "Deploy a directory that was built elsewhere, with its vendor/ and assets."
_MAINTENANCE = "Take the site down while a breaking migration runs."
_ALLOW_OLDER = "Go on although the commit is older than the live one, or lacks some of its commits."
_ACCEPT_SETTINGS = "Go on although APP_KEY changes, or the queue moves away from jobs that wait."
_DISCARD_EDITS = "Go on although committed files were edited on the server. A copy of each is kept."


@command(
    changes=True,
    ref=_REF,
    from_stage=_FROM_STAGE,
    dir=_DIR,
    lock_wait=LOCK_WAIT,
    batch="Switch this many hosts at a time, and stop at the first failure.",
    watch="Seconds to go on watching after the proof, and roll back if the release is to blame for what fails.",
    maintenance=_MAINTENANCE,
    allow_older=_ALLOW_OLDER,
    accept_settings=_ACCEPT_SETTINGS,
    discard_edits=_DISCARD_EDITS,
    skip_rehearsal="Do not try the release before its switch.",
    dry_run="Only show the plan.",
)
def deploy(
    call: Call,
    ref: str | None = None,
    dir: str | None = None,
    lock_wait: str = "0",
    batch: str = "0",
    maintenance: bool = False,
    allow_older: bool = False,
    accept_settings: bool = False,
    discard_edits: bool = False,
    dry_run: bool = False,
    from_stage: str | None = None,
    skip_rehearsal: bool = False,
    watch: str = "0",
) -> int:
    """Release the app, prove that the web tier and every worker run it, and roll back if not."""
    from deployer.client.deploy import deploy
    from deployer.protocol.releasing import Options

    options = Options(
        lock_wait=number("lock-wait", lock_wait),
        batch=int(number("batch", batch, whole=True)),
        watch=number("watch", watch),
        maintenance=maintenance,
        allow_older=allow_older,
        accept_settings=accept_settings,
        discard_edits=discard_edits,
        skip_rehearsal=skip_rehearsal,
    )
    if call.dry:
        return _plan(call, ref, dir, options, from_stage)
    return call.show(deploy(call.project, call.progress, ref, dir, options, from_stage))


@command(
    ref=_REF,
    from_stage=_FROM_STAGE,
    dir=_DIR,
    maintenance=_MAINTENANCE,
    allow_older=_ALLOW_OLDER,
    accept_settings=_ACCEPT_SETTINGS,
    discard_edits=_DISCARD_EDITS,
)
def plan(
    call: Call,
    ref: str | None = None,
    dir: str | None = None,
    maintenance: bool = False,
    allow_older: bool = False,
    accept_settings: bool = False,
    discard_edits: bool = False,
    from_stage: str | None = None,
) -> int:
    """Show what a deploy would do, and anything that would stop it. Changes nothing."""
    from deployer.protocol.releasing import Options

    options = Options(
        maintenance=maintenance, allow_older=allow_older, accept_settings=accept_settings, discard_edits=discard_edits
    )
    return _plan(call, ref, dir, options, from_stage)


def _plan(call: Call, ref: str | None, directory: str | None, options: "Options", from_stage: str | None) -> int:
    from deployer.client import plan
    from deployer.output import github
    from deployer.output.plans import show_plan

    made = plan.make(call.project, call.progress, ref, directory, options, from_stage)
    call.progress.close()
    if not made.ok:
        github.announce_failure(call.terminal, "plan", made.obstacles)
    show_plan(call.terminal, made, call.flags["verbose"])
    call.print_json(made.as_dict())
    return 0 if made.ok else 1


@command(ref="The commit, branch or tag to try. Default: HEAD.", dir=_DIR, lock_wait=LOCK_WAIT)
def rehearse(call: Call, ref: str | None = None, dir: str | None = None, lock_wait: str = "0") -> int:
    """Build a release and try it beside the live one. Migrates nothing, switches nothing, and keeps nothing."""
    from deployer.client.deploy import rehearse

    if call.dry:
        call.skip()
        return 0
    return call.show(rehearse(call.project, call.progress, ref, dir, number("lock-wait", lock_wait)))


@command(wait="Seconds to let a restart finish.", watch="Seconds to count failed requests and jobs, by cause.")
def verify(call: Call, wait: str = "0", watch: str = "0") -> int:
    """Check that the site is healthy and that every worker runs the live release. Changes nothing."""
    from deployer.client.verify import verify

    return call.show(verify(call.project, call.progress, number("wait", wait), number("watch", watch)))


@command(
    changes=True,
    to="The release to go to. Default: the last good one before the live one.",
    yes="Go back even across a migration that the release may not survive.",
    lock_wait=LOCK_WAIT,
    dry_run="Only name the release that it would go to.",
)
def rollback(call: Call, to: str | None = None, yes: bool = False, lock_wait: str = "0", dry_run: bool = False) -> int:
    """Go back to an earlier good release, and prove it."""
    from deployer.client.rollback import rollback
    from deployer.protocol.releasing import Options

    options = Options(to=to, yes=yes, lock_wait=number("lock-wait", lock_wait))
    if call.dry:
        from deployer.output.plans import show_rollback_plan
        from deployer.protocol.plan import PlanRollback

        hosts = call.ask_hosts(PlanRollback(options))
        ok = show_rollback_plan(call.terminal, hosts)
        call.print_json({"dry": True, "ok": ok, "hosts": by_host(hosts)})
        return 0 if ok else 1
    return call.show(rollback(call.project, call.progress, options))


@command(only_prints=True)
def releases(call: Call) -> None:
    """List the releases on each host, with their commit and how they fared."""
    from deployer.output.reports import show_releases
    from deployer.protocol.site import ListReleases

    hosts = call.ask_hosts(ListReleases())
    show_releases(call.terminal, hosts)
    call.print_json({"hosts": by_host(hosts)})


@command(changes=True, positional=["reason"], reason="Why, as whoever tries to deploy will read it.")
def lock(call: Call, reason: str) -> None:
    """Freeze deploys until `unlock`. A rollback still works."""
    from deployer.protocol.site import SetFreeze

    hosts = call.ask_hosts(SetFreeze(reason))
    call.terminal.line(f"Deploys are frozen on {', '.join(hosts)}: {reason}")
    call.print_json({"hosts": by_host(hosts)})


@command(changes=True)
def unlock(call: Call) -> None:
    """Lift a freeze."""
    from deployer.protocol.site import SetFreeze

    hosts = call.ask_hosts(SetFreeze(None))
    for host, change in hosts.items():
        was = change.before
        call.terminal.line(f"{host}: ", f"lifted {was.by}'s freeze: {was.reason}" if was else "not frozen")
    call.print_json({"hosts": by_host(hosts)})


@command(
    changes=True,
    secret="Print a new secret path that lets you in meanwhile.",
    retry="Seconds for the Retry-After header.",
    render="A view to prerender as the maintenance page.",
)
def down(call: Call, secret: bool = False, retry: str | None = None, render: str | None = None) -> None:
    """Put the site into maintenance mode. It stays so through deploys, until `up`."""
    import secrets

    from deployer.protocol.site import SetMaintenance

    path = secrets.token_urlsafe(16) if secret else None
    seconds = int(number("retry", retry, whole=True)) if retry else None
    hosts = call.ask_hosts(SetMaintenance(True, path, seconds, render))
    call.terminal.line("The site is in maintenance mode.", f" Visit /{path} to be let in." if path else "")
    call.print_json({"hosts": by_host(hosts), "bypass": path})


@command(changes=True)
def up(call: Call) -> None:
    """Take the site out of maintenance mode."""
    from deployer.protocol.site import SetMaintenance

    hosts = call.ask_hosts(SetMaintenance(down=False))
    call.terminal.line("The site is up.")
    call.print_json({"hosts": by_host(hosts)})
