"""The tasks about the site's database."""

from deployer.config.locate import typed_path
from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, command
from deployer.tasks.environment import exposure


@command(
    file="Where to write it. Default: storage/db-dumps/STAGE-TIME.sql.gz, which git ignores.",
    connection="A connection of config/database.php. Default: the app's own.",
    force="Replace the file if it exists.",
)
def db_dump(call: Call, file: str | None = None, connection: str | None = None, force: bool = False) -> None:
    """Download a consistent, compressed dump of the database. Changes nothing."""
    from deployer.client import db_dump
    from deployer.client.queues.words import size

    if call.dry:
        return call.skip()
    project = call.project
    path = typed_path(file).absolute() if file else db_dump.default_file(project)
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise Failure(f"Cannot write a file {path}.", "Give --file a file's name, in a directory that exists.")
    if path.exists() and not force:
        raise Failure(f"{path} exists.", "Name another with --file, or add --force to replace it.")
    dumped, host = db_dump.fetch(project, call.progress, connection or "", path), project.config.hosts[0].ssh
    call.progress.close()
    call.terminal.line(f"Wrote {dumped.tables} tables of {dumped.database} on {host} to {path}, {size(dumped.bytes)}.")
    notes = [*call.progress.notes.get(host, [])]
    if warning := exposure(path):
        notes.append(warning)
        call.terminal.line(("note ", "yellow"), warning)
    call.print_json({"file": str(path), "host": host, **vars(dumped), "notes": notes})
