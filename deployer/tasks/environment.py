"""The tasks that look after the site's `.env`."""

from pathlib import Path

from deployer.agent.failure import Failure
from deployer.tasks.command import Call, command, number
from deployer.tasks.releasing import LOCK_WAIT

_FILE = "The local file. Default: .env.production, or .env.STAGE with --stage."


def _local_file(call: Call, file: str | None) -> Path:
    return Path(file).expanduser() if file else call.project.root / f".env.{call.project.stage or 'production'}"


def _remote_files(call: Call) -> dict[str, bytes | None]:
    hosts = call.ask_hosts("extras.env:read")
    return {host["host"]: None if host["content"] is None else bytes.fromhex(host["content"]) for host in hosts}


@command(file=_FILE, force="Replace a local file that differs.")
def env_pull(call: Call, file: str | None = None, force: bool = False) -> None:
    """Copy the server's .env to a local file that only you can read."""
    from deployer.local import dotenv
    from deployer.release import git

    if call.dry:
        return call.skip()
    path = _local_file(call, file).absolute()
    files = _remote_files(call)
    host, content = next(iter(files.items()))
    if len(set(files.values())) > 1:
        raise Failure("The hosts' .env files differ from each other.", "Choose one with --only HOST.")
    if content is None:
        raise Failure(f"{host} has no .env.", "Upload one with `invoke env-push`.")
    if path.exists() and path.read_bytes() != content and not force:
        raise Failure(f"{path} exists, and differs.", "See `invoke env-diff`. Add --force to replace it.")
    dotenv.write_private(path, content)
    call.terminal.line(f"Wrote {host}'s .env to {path}.")
    try:
        is_exposed = bool(git.run(str(path.parent), "ls-files", "-co", "--exclude-standard", "--", path.name))
    except Failure:
        is_exposed = False
    if is_exposed:
        call.terminal.line(("note ", "yellow"), f"git does not ignore {path.name}. Add it to .gitignore.")
    call.print_json({"file": str(path), "host": host})


@command(file=_FILE)
def env_diff(call: Call, file: str | None = None) -> int:
    """Name the settings that env-push would add, change or remove. No value is shown. Exits 1 if there are any."""
    return int(_show_difference(call, file))


def _show_difference(call: Call, file: str | None) -> bool:
    from deployer.local import dotenv

    path = _local_file(call, file)
    text = dotenv.read(path)
    files = _remote_files(call)
    hosts = {host: dotenv.compare(text, (content or b"").decode(errors="replace")) for host, content in files.items()}
    for host, difference in hosts.items():
        call.terminal.line(
            (host, "bold"), f": pushing {path.name} would change{':' if any(difference) else ' nothing.'}"
        )
        for names, mark, style in zip(difference, "+~-", ("green", "yellow", "red"), strict=True):
            for name in names:
                call.terminal.line((f"  {mark} {name}", style), ("=[hidden]", "dim"))
    call.print_json({"hosts": [{"host": host, **difference._asdict()} for host, difference in hosts.items()]})
    return any(map(any, hosts.values()))


@command(
    changes=True,
    file=_FILE,
    file_only="Only replace the file. It takes effect with the next deploy.",
    force="Push even if it replaces APP_KEY, turns on APP_DEBUG, moves the queue, or evens out hosts that differ.",
    lock_wait=LOCK_WAIT,
    dry_run="Only show what would change.",
)
def env_push(
    call: Call,
    file: str | None = None,
    file_only: bool = False,
    force: bool = False,
    lock_wait: str = "0",
    dry_run: bool = False,
) -> int:
    """Replace the server's .env, prove that the site and its workers run with it, and undo it if not."""
    from deployer import operations
    from deployer.local import dotenv
    from deployer.output.reports import as_typed

    if call.dry:
        _show_difference(call, file)
        return 0
    text, waited = dotenv.read(_local_file(call, file)), number("lock-wait", lock_wait)
    done = operations.push_env(call.project, call.progress, text, force=force, file_only=file_only, lock_wait=waited)
    if not isinstance(done, dict):
        return call.show(done)
    call.progress.close()
    for host, result in done.items():
        if "written" in result:
            backup = f"; the previous one is {result['backup']}" if result["backup"] else ""
            call.terminal.line(f"{host}: wrote {result['written']}{backup}.")
    hosts = call.require(done)
    call.terminal.line(as_typed("It takes effect with the next `invoke deploy`."))
    call.print_json({"outcome": "written", "hosts": hosts})
    return 0
