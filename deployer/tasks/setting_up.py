"""The tasks that write and show the settings."""

from pathlib import Path

from deployer.config.locate import typed_path
from deployer.protocol.failure import Failure
from deployer.tasks.command import Call, command


@command(
    host="What you type after `ssh`. Separate several with commas.",
    path="The site's directory on the server, such as /var/www/example.com.",
    workflow="Also write a GitHub Actions workflow.",
    source="Where the workflow installs artisan-deployer from. Default: where this copy came from.",
    ssh_config="An ssh config file to use in place of your own.",
)
def init(
    call: Call,
    host: str | None = None,
    path: str | None = None,
    workflow: bool = False,
    source: str | None = None,
    ssh_config: str | None = None,
) -> None:
    """Check what the first deploy will need, and write deploy.toml and tasks.py. Overwrites nothing."""
    from deployer.client.init.steps import Wishes, start

    settings = Path(call.flags["config"] or "deploy.toml").absolute()
    wishes = Wishes(
        settings, call.flags["stage"], call.flags["only"], host, path, ssh_config, workflow, source, call.dry
    )
    call.print_json(start(call.terminal, wishes))


@command(
    only_prints=True,
    to="A new directory for the assets. A deploy takes them from DEPLOYER_ASSETS.",
    ref="The commit, branch or tag to build. Default: the one that a deploy would take.",
    vite_env="Print the server's VITE_ settings instead, for DEPLOYER_VITE_ENV.",
)
def assets(call: Call, to: str | None = None, ref: str | None = None, vite_env: bool = False) -> None:
    """Build the assets apart from the deploy, as in a CI job that has no SSH key."""
    from deployer.client.assets import build_into
    from deployer.client.source.prebuilt import of_server
    from deployer.output.progress import Progress

    if bool(to) == vite_env:
        raise Failure("Give either --to or --vite-env.", "See `deployer --help assets`.")
    if not to:
        call.stdout.json(of_server(call.project, Progress()), indent=None)
    elif call.dry:
        call.skip()
    else:
        paths = build_into(call.project, call.progress, ref, typed_path(to))
        call.progress.close()
        call.terminal.line(f"Built {len(paths)} {'file' if len(paths) == 1 else 'files'} into {to}.")
        call.print_json({"directory": to, "files": paths})


@command(only_prints=True, schema="Print the JSON Schema of deploy.toml instead, for your editor.")
def config(call: Call, schema: bool = False) -> None:
    """Print the settings, with the stage and every default applied."""
    from deployer.config import reference

    if schema:
        call.stdout.json(reference.schema())
    elif call.json:
        call.print_json(reference.resolved(call.project.config))
    else:
        call.terminal.line(reference.as_toml(reference.resolved(call.project.config)))
