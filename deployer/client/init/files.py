"""The text of the files that `init` writes."""

from collections.abc import Mapping, Sequence

from deployer.client.init import builds
from deployer.client.init.app import App
from deployer.config.reference import toml_value
from deployer.protocol.plan import Server

TASKS = "from deployer.tasks import *  # noqa: F403\n\n# Your own Invoke tasks can follow.\n"


def settings(app: App, path: str, hosts: Sequence[str], ssh_config: str | None, seen: Mapping[str, Server]) -> str:
    kinds = {host: {worker.kind for worker in facts.workers} for host, facts in seen.items()}
    running = set().union(*kinds.values())
    # A host without workers, beside one that has them, is taken to serve the web alone.
    listed = [{"ssh": host, "roles": ["web"]} if running and not kinds[host] else host for host in hosts]
    lines = ["# `invoke config` prints every setting, with its default.", f"path = {toml_value(path)}"]
    lines += [f"hosts = {toml_value(listed)}", "", "# Paths that outlive a release, besides .env and storage:"]
    lines += ['# shared = ["public/uploads"]']
    if app.uses_sqlite:
        lines += ["# The SQLite database needs no entry: it is kept outside the releases."]
    if ssh_config:
        lines += ["", "[ssh]", f"config = {toml_value(ssh_config)}"]
    if app.builds:
        lines += builds.settings(app.root, app.builds, app.uses_vite)
    elif app.uses_vite:
        lines += ["", "# Vite's assets are built on this machine, and go up with the release. To build them your way:"]
        lines += ["# [build]", '# local = ["npm ci", "npm run build"]']
    if "horizon" in running:
        lines += ["", "[workers]", 'mode = "horizon"  # A deploy fails unless Horizon comes back.']
    elif app.has_no_queue and not running:
        lines += ["", "[workers]", 'mode = "none"  # QUEUE_CONNECTION is sync. Remove this when you add workers.']
    elif app.uses_horizon:
        lines += ["", "# Once Horizon runs on the server, require it:", "# [workers]", '# mode = "horizon"']
    lines += ["", "# Chosen with --stage staging. It can override any setting.", "# [stages.staging]"]
    return "\n".join([*lines, '# hosts = ["deploy@staging.example.com"]', ""])
