"""The tasks that look after the site's `.env`."""

from pathlib import Path

from deployer.config.locate import typed_path
from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, by_host, command, number
from deployer.tasks.releasing import LOCK_WAIT
from deployer.tasks.words import Words, words_of

_FILE = "The local file. Default: .env.production, or .env.STAGE with --stage."
_FILE_ONLY = "Only change the file. It takes effect with the next deploy."
_DRY_RUN = "Only show what would change."


def _local_file(call: Call, file: str | None) -> Path:
    return typed_path(file) if file else call.project.env_file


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
    from deployer.client.env_seen import Seen
    from deployer.protocol.env import ReadEnv

    if call.dry:
        return call.skip()
    path = _local_file(call, file).absolute()
    files = call.ask_hosts(ReadEnv())
    host, first = next(iter(files.items()))
    if any(other.content != first.content for other in files.values()):
        raise Failure("The hosts' .env files differ from each other.", "Choose one with --only HOST.")
    if first.content is None:
        raise Failure(f"{host} has no .env.", "Upload one with `invoke env-push`.")
    if path.exists() and path.read_bytes() != first.data and not force:
        raise Failure(f"{path} exists, and differs.", "See `invoke env-diff`. Add --force to replace it.")
    dotenv.write_private(path, first.data)
    for name in files:
        Seen(name, call.project.config.path, path).agree(dotenv.settings(first.text))
    call.terminal.line(f"Wrote {host}'s .env to {path}.")
    if warning := exposure(path):
        call.terminal.line(("note ", "yellow"), warning)
    call.print_json({"file": str(path), "host": host})


@command(file=_FILE)
def env_diff(call: Call, file: str | None = None) -> int:
    """Name the settings that env-push would add, change or remove. No value is shown. Exits 1 if there are any."""
    from deployer.client import dotenv

    path = _local_file(call, file)
    return int(_show_differences(call, path, dotenv.read(path)))


def _show_differences(call: Call, path: Path, text: str | dict[str, str | None] | None) -> bool:
    from deployer.client import env, env_seen
    from deployer.protocol.env import ReadEnv

    action = "--undo" if text is None else f"pushing {path.name}" if isinstance(text, str) else call.name
    hosts = env.differences(text, call.ask_hosts(ReadEnv(with_previous=text is None)))
    for host, difference in hosts.items():
        env_seen.Seen(host, call.project.config.path, path).show(difference.removed)
        call.terminal.line((host, "bold"), f": {action} would change{':' if any(difference) else ' nothing.'}")
        for names, mark, style in zip(difference, "+~-", ("green", "yellow", "red"), strict=True):
            for name in names:
                call.terminal.line((f"  {mark} {name}", style), ("=[hidden]", "dim"))
    call.print_json({"hosts": [{"host": host, **difference._asdict()} for host, difference in hosts.items()]})
    return any(map(any, hosts.values()))


@command(
    changes=True,
    file=_FILE,
    file_only=_FILE_ONLY,
    remove="The settings that are meant to go from the server, separated by commas.",
    undo="Restore the file that the last push replaced.",
    force="Push even if it replaces APP_KEY, turns on APP_DEBUG, moves the queue, or overwrites a server's own values.",
    lock_wait=LOCK_WAIT,
    dry_run=_DRY_RUN,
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

    if undo and file:
        raise Failure("--undo and --file name two different files.", "Give one of them.")
    path = _local_file(call, file)
    return _push(call, path, None if undo else dotenv.read(path), force, file_only, lock_wait, remove or "")


@command(
    changes=True,
    rest="settings",
    settings="NAME=VALUE, or several. NAME alone asks for the value, or reads it from standard input.",
    file_only=_FILE_ONLY,
    force="Go on even if it replaces APP_KEY, turns on APP_DEBUG or moves the queue.",
    lock_wait=LOCK_WAIT,
    dry_run=_DRY_RUN,
)
def env_set(
    call: Call,
    settings: Words | str,
    file_only: bool = False,
    force: bool = False,
    lock_wait: str = "0",
    dry_run: bool = False,
) -> int:
    """Change a setting in the server's .env, prove the result, and undo it if that fails."""
    from deployer.client import env_typed

    path = call.project.env_file  # A slip in the stage's name shows before a secret is typed.
    return _push(call, path, env_typed.to_set(words_of(settings)), force, file_only, lock_wait)


@command(
    changes=True,
    rest="names",
    names="The settings to remove.",
    file_only=_FILE_ONLY,
    force="Go on even if it removes APP_KEY, moves the queue, or another setting uses it.",
    lock_wait=LOCK_WAIT,
    dry_run=_DRY_RUN,
)
def env_unset(
    call: Call,
    names: Words | str,
    file_only: bool = False,
    force: bool = False,
    lock_wait: str = "0",
    dry_run: bool = False,
) -> int:
    """Remove a setting from the server's .env, prove the result, and undo it if that fails."""
    from deployer.client import env_typed

    edits = env_typed.to_unset(words_of(names))
    return _push(call, call.project.env_file, edits, force, file_only, lock_wait)


def _push(
    call: Call,
    path: Path,
    text: str | dict[str, str | None] | None,
    force: bool,
    file_only: bool,
    lock_wait: str,
    remove: str = "",
) -> int:
    from deployer.client import env
    from deployer.output.reports import as_typed
    from deployer.protocol.env import PushEnv
    from deployer.protocol.releasing import Options

    request = PushEnv(text, force, file_only, Options(lock_wait=number("lock-wait", lock_wait)))
    if call.dry:
        _show_differences(call, path, text)
        return 0
    done = env.push(call.project, call.progress, path, request, {name.strip() for name in remove.split(",")})
    if not isinstance(done, env.Written):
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
