"""The tasks that look after the site's `.env`."""

from pathlib import Path
from typing import TYPE_CHECKING

from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, by_host, command, number
from deployer.tasks.releasing import LOCK_WAIT

if TYPE_CHECKING:
    from deployer.client.dotenv import Difference
    from deployer.client.env_seen import Seen

_FILE = "The local file. Default: .env.production, or .env.STAGE with --stage."


def _local_file(call: Call, file: str | None) -> Path:
    return Path(file).expanduser() if file else call.project.root / f".env.{call.project.stage or 'production'}"


def _remote_files(call: Call) -> dict[str, bytes | None]:
    from deployer.protocol.env import ReadEnv

    answers = call.ask_hosts(ReadEnv())
    return {host: None if files.content is None else bytes.fromhex(files.content) for host, files in answers.items()}


def _text(content: bytes | None) -> str:
    return (content or b"").decode(errors="replace")


def _seen(call: Call, host: str, path: Path) -> "Seen":
    from deployer.client.env_seen import Seen

    return Seen(host, call.project.config.path, path)


def exposure(path: Path) -> str:
    """A warning, unless git is known not to commit that file."""
    from deployer.client.source import git

    try:
        listed = git.run(str(path.parent), "ls-files", "-co", "--exclude-standard", "--", path.name)
    except Failure:
        unknown = f"git could not tell whether it ignores {path.name}. See that .gitignore has it."
        return unknown if git.is_in_repository(str(path.parent)) else ""
    return f"git does not ignore {path.name}. Add it to .gitignore." if listed else ""


@command(file=_FILE, force="Replace a local file that differs.")
def env_pull(call: Call, file: str | None = None, force: bool = False) -> None:
    """Copy the server's .env to a local file that only you can read."""
    from deployer.client import dotenv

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
    for name in files:
        _seen(call, name, path).agree(dotenv.settings(_text(content)))
    call.terminal.line(f"Wrote {host}'s .env to {path}.")
    if warning := exposure(path):
        call.terminal.line(("note ", "yellow"), warning)
    call.print_json({"file": str(path), "host": host})


@command(file=_FILE)
def env_diff(call: Call, file: str | None = None) -> int:
    """Name the settings that env-push would add, change or remove. No value is shown. Exits 1 if there are any."""
    from deployer.client import dotenv

    path = _local_file(call, file)
    text = dotenv.read(path)
    files = _remote_files(call)
    hosts = {host: dotenv.compare(text, _text(content)) for host, content in files.items()}
    return int(_show_differences(call, path, f"pushing {path.name}", hosts))


def _show_differences(call: Call, path: Path, action: str, hosts: "dict[str, Difference]") -> bool:
    for host, difference in hosts.items():
        _seen(call, host, path).show(difference.removed)
        call.terminal.line((host, "bold"), f": {action} would change{':' if any(difference) else ' nothing.'}")
        for names, mark, style in zip(difference, "+~-", ("green", "yellow", "red"), strict=True):
            for name in names:
                call.terminal.line((f"  {mark} {name}", style), ("=[hidden]", "dim"))
    call.print_json({"hosts": [{"host": host, **difference._asdict()} for host, difference in hosts.items()]})
    return any(map(any, hosts.values()))


@command(
    changes=True,
    file=_FILE,
    file_only="Only replace the file. It takes effect with the next deploy.",
    remove="The settings that are meant to go from the server, separated by commas.",
    undo="Restore the file that the last push replaced.",
    force="Push even if it replaces APP_KEY, turns on APP_DEBUG, moves the queue, or overwrites a server's own values.",
    lock_wait=LOCK_WAIT,
    dry_run="Only show what would change.",
)
def env_push(
    call: Call,
    file: str | None = None,
    file_only: bool = False,
    remove: str | None = None,
    undo: bool = False,
    force: bool = False,
    lock_wait: str = "0",
    dry_run: bool = False,
) -> int:
    """Replace the server's .env, prove that the site and its workers run with it, and undo it if not."""
    from deployer.client import dotenv
    from deployer.client.env import Push
    from deployer.client.hosts import Hosts
    from deployer.output.reports import as_typed
    from deployer.protocol.reports import Report

    if undo and file:
        raise Failure("--undo and --file name two different files.", "Give one of them.")
    path, waited = _local_file(call, file), number("lock-wait", lock_wait)
    text = None if undo else dotenv.read(path)
    with Hosts(call.project, call.progress) as hosts:
        push = Push(call.project, call.progress, hosts, path, text)
        if call.dry:
            call.progress.close()
            _show_differences(call, path, "--undo" if undo else f"pushing {path.name}", push.differences())
            return 0
        done = push.run({name.strip() for name in (remove or "").split(",")}, force, file_only, waited)
    if isinstance(done, Report):
        return call.show(done)
    call.progress.close()
    for host, result in done.written.items():
        backup = f"; the previous one is {result.backup}" if result.backup else ""
        call.terminal.line(f"{host}: wrote {result.written}{backup}.")
    if done.failure:
        raise done.failure
    call.terminal.line(as_typed("It takes effect with the next `invoke deploy`."))
    call.print_json({"outcome": "written", "hosts": by_host(done.written)})
    return 0
