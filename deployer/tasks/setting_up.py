"""The tasks that write and show the settings."""

from pathlib import Path

from deployer.tasks.command import Call, command


@command(
    host="What you type after `ssh`. Separate several with commas.",
    path="The site's directory on the server, such as /var/www/example.com.",
    workflow="Also write a GitHub Actions workflow.",
    ssh_config="An ssh config file to use in place of your own.",
)
def init(
    call: Call, host: str | None = None, path: str | None = None, workflow: bool = False, ssh_config: str | None = None
) -> None:
    """Write deploy.toml and tasks.py to suit this app and its server. Overwrites nothing."""
    from deployer.client.init import start

    settings = Path(call.flags["config"] or "deploy.toml").absolute()
    call.print_json(start(call.terminal, settings, host, path, ssh_config, workflow, call.dry))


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
