"""artisan-deployer and its peers, each set up to deploy an app to a server of its own."""

import os
import shutil
from pathlib import Path

from lab import SITE, DelayProxy, Lab, Project, Server
from lab.benchmark import real_app
from lab.client import Running

# The peers pull from a repository on the server itself, which costs them no network time.
REPOSITORY = "/var/www/app.git"
DEPLOYER_BIN = os.environ.get("DEPLOYER_BIN", "")
# The `invoke` of another install of this project, to see whether a change has made it slower.
EARLIER_BIN = os.environ.get("EARLIER_BIN", "")
CAPFILE = """require "capistrano/setup"
require "capistrano/deploy"
require "capistrano/scm/git"
install_plugin Capistrano::SCM::Git
"""
# One command for the whole build, where the usual plugins would send seven. Both peers build assets on the client, with
# node_modules in place, and give the real-shaped app the last release's vendor/ to start from.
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
  first = ["cd #{{release_path}}"]
  if File.exist?("vite.config.js")
    run_locally {{ execute "npm run build && tar czf ../assets.tgz public/build" }}
    on(roles(:app)) {{ upload! "../assets.tgz", "#{{deploy_to}}/assets.tgz" }}
    first += ["tar xzf #{{deploy_to}}/assets.tgz", "(! test -d #{{current_path}} || cp -a #{{current_path}}/vendor .)"]
  end
  on(roles(:app)) {{ execute [*first, install, *steps, "php artisan migrate --force"].join(" && ") }}
end

# Packing the abandoned release into an archive would only delay the command's end.
Rake::Task["deploy:cleanup_rollback"].clear_actions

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
task('assets', function () {{
    $there = 'cd {{{{release_path}}}} && tar xz && (! test -d ../../current || cp -a ../../current/vendor .)';
    runLocally("npm run build && tar cz public/build | ssh -F ssh_config -S ../master {host} '$there'");
}});
if (is_file(__DIR__.'/vite.config.js')) {{
    before('deploy:vendors', 'assets');
}}
"""


class Tool:
    name = "artisan-deployer"
    commands: tuple[tuple[str, ...], ...] = (("invoke", "deploy"), ("invoke", "rollback"))

    def __init__(self, lab: Lab, directory: Path, round_trip_ms: float, is_real_shaped: bool = False) -> None:
        self.lab, self.workers_since = lab, 0.0
        self.server: Server = lab.boot()
        self.project = Project(directory / f"{self.server.name}-{lab.number}", lab)
        if is_real_shaped:
            real_app.lay_over(self.project, self.server)
        self.proxy = DelayProxy(self.server.address, round_trip_ms)
        if round_trip_ms:
            self.project.connect_through(self.server.name, self.proxy.address, self.proxy.port)
        self.project.configure({"hosts": [self.server.name]})

    def publish(self) -> None:
        """What happens between the commit and the deploy, and is not timed."""

    def log_out(self) -> None:
        """As on a CI runner, or a laptop that last deployed minutes ago: no run finds an SSH connection open."""

    def start(self, *flags: str, rollback: bool = False) -> Running:
        program, *arguments = self.commands[rollback]
        return self.project.start(*arguments, *flags, program=program)


class Earlier(Tool):
    name = "Earlier"
    commands = ((EARLIER_BIN, "deploy"), (EARLIER_BIN, "rollback"))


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
    commands = (("php", DEPLOYER_BIN, "deploy"), ("php", DEPLOYER_BIN, "rollback"))
    files = (("deploy.php", DEPLOYER),)

    def publish(self) -> None:
        # It reports its use and looks for updates. Neither should leave the machine, or cost it time.
        self.project.env |= {"DO_NOT_TRACK": "true", "https_proxy": "http://127.0.0.1:9"}
        super().publish()

    def log_out(self) -> None:
        self.project.run("-F", "ssh_config", "-S", "../master", "-O", "exit", self.server.name, program="ssh")


def available_peers() -> dict[str, type[Tool]]:
    found = {
        Capistrano: shutil.which("cap"),
        Deployer: os.path.isfile(DEPLOYER_BIN),
        Earlier: os.path.isfile(EARLIER_BIN),
    }
    return {peer.name.lower(): peer for peer in found if found[peer]}
