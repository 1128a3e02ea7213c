"""artisan-deployer and its peers, each set up to deploy the lab's app to a server of its own."""

import os
import shutil
from pathlib import Path

from lab import SITE, DelayProxy, Lab, Project, Server
from lab.client import Running

# The peers pull from a repository on the server itself, which costs them no network time.
REPOSITORY = "/var/www/app.git"
CAPFILE = """require "capistrano/setup"
require "capistrano/deploy"
require "capistrano/scm/git"
install_plugin Capistrano::SCM::Git
"""
# One command for the whole build, where the usual plugins would send seven.
CAPISTRANO = """set :application, "app"
set :repo_url, "{repository}"
set :branch, "main"
set :deploy_to, "{site}"
set :linked_files, %w[.env]
set :linked_dirs, %w[storage]
set :format, :dot
server "{host}", user: "deploy", roles: %w[app], ssh_options: {{ config: "ssh_config", keys: %w[id_ed25519] }}

after "deploy:updated", :build do
  steps = %w[storage:link config:cache route:cache event:cache view:cache].map {{ |name| "php artisan #{{name}}" }}
  install = "composer install --no-dev --optimize-autoloader --no-interaction --no-progress"
  on(roles(:app)) {{ execute ["cd #{{release_path}}", install, *steps, "php artisan migrate --force"].join(" && ") }}
end

after "deploy:published", :restart_workers do
  on(roles(:app)) {{ execute "php #{{current_path}}/artisan queue:restart" }}
end
"""
# Its Laravel recipe, with SSH multiplexing and without the permissions step that this server does not need.
DEPLOYER = """<?php
namespace Deployer;
require 'recipe/laravel.php';
set('repository', '{repository}');
set('branch', 'main');
set('ssh_control_path', dirname(__DIR__).'/master');
set('writable_dirs', []);
set('bin/php', '/usr/bin/php');
set('bin/composer', '/usr/bin/composer');
set('bin/git', '/usr/bin/git');
host('{host}')->set('config_file', __DIR__.'/ssh_config')->set('deploy_path', '{site}');
after('deploy:symlink', 'artisan:queue:restart');
task('restart', fn () => run('{{{{bin/php}}}} {{{{current_path}}}}/artisan queue:restart'));
after('rollback', 'restart');
"""


class Tool:
    name = "artisan-deployer"
    commands: tuple[tuple[str, ...], ...] = (("invoke", "deploy"), ("invoke", "rollback"))

    def __init__(self, lab: Lab, directory: Path, round_trip_ms: float) -> None:
        self.server: Server = lab.boot()
        self.project = Project(directory / f"{self.server.name}-{lab.number}", lab)
        self.proxy = DelayProxy(self.server.address, round_trip_ms)
        if round_trip_ms:
            self.project.connect_through(self.server.name, self.proxy.address, self.proxy.port)
        self.project.configure({"hosts": [self.server.name]})

    def publish(self) -> None:
        """What happens between the commit and the deploy, and is not timed."""

    def start(self, rollback: bool = False) -> Running:
        program, *arguments = self.commands[rollback]
        return self.project.start(*arguments, program=program)


class Peer(Tool):
    files: tuple[tuple[str, str], ...] = ()

    def publish(self) -> None:
        for path, text in self.files:
            self.project.write(path, text.format(repository=REPOSITORY, site=SITE, host=self.server.name))
        self.project.write(".git/info/exclude", "/*.toml\n/ssh_config\n/known_hosts\n/id_*\n/Capfile\n/*.php\n*.rb\n")
        self.project.git("bundle", "create", "--quiet", f"{self.server.container.www}/app.bundle", "main")
        self.server.run(f"install -d -o deploy {REPOSITORY}")
        storage = f"{SITE}/shared/storage"
        self.server.run(
            f"""
            git init --quiet --bare --initial-branch=main {REPOSITORY}
            git -C {REPOSITORY} fetch --quiet /var/www/app.bundle +main:main
            mkdir -p {storage}/{{app/public,logs,framework/{{cache/data,sessions,views}}}}
            """,
            user="deploy",
        )


class Capistrano(Peer):
    name = "Capistrano"
    commands = (("cap", "lab", "deploy"), ("cap", "lab", "deploy:rollback"))
    files = (("Capfile", CAPFILE), ("config/deploy.rb", ""), ("config/deploy/lab.rb", CAPISTRANO))


class Deployer(Peer):
    name = "Deployer"
    commands = ((os.environ.get("DEPLOYER_BIN", ""), "deploy"), (os.environ.get("DEPLOYER_BIN", ""), "rollback"))
    files = (("deploy.php", DEPLOYER),)

    def publish(self) -> None:
        # It reports its use and looks for updates. Neither should leave the machine, or cost it time.
        self.project.env |= {"DO_NOT_TRACK": "true", "https_proxy": "http://127.0.0.1:9"}
        # As on a CI runner, or a laptop that last deployed minutes ago: no SSH connection is open yet.
        self.project.run("-F", "ssh_config", "-S", "../master", "-O", "exit", self.server.name, program="ssh")
        super().publish()


def available() -> list[type[Tool]]:
    return [Tool, *(peer for peer in (Capistrano, Deployer) if shutil.which(peer.commands[0][0]))]
