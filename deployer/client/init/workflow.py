"""The GitHub Actions workflow. Only jobs that run none of the app's packages are given the SSH key."""

import json
import re
import shlex
from textwrap import indent

from deployer.client.init.app import App
from deployer.client.source import vite
from deployer.config.load import Project
from deployer.protocol import envfile
from deployer.protocol.cuts import read_text

_HEAD = """\
name: Deploy

on:
  push:
    branches: [%(branch)s]
  workflow_dispatch:
    inputs:
      allow-older:
        description: Deploy although a commit that is live is not in this branch
        type: boolean

permissions:
  contents: read

# One at a time, and never cancelled halfway.
concurrency:
  group: %(environment)s
  cancel-in-progress: false

env:
  DEPLOYER_SOURCE: %(source)s

jobs:
"""
_PHP = """\
- uses: shivammathur/setup-php@v2
  with:
    php-version: %(php)s
    coverage: none
- uses: actions/cache@v6
  with:
    path: ~/.cache/composer/files
    key: composer-${{ github.job }}-${{ hashFiles('**/composer.lock') }}
    restore-keys: composer-
- run: composer install --no-interaction --no-progress%(flags)s
  env:
    COMPOSER_AUTH: ${{ secrets.COMPOSER_AUTH }}
    COMPOSER_CACHE_DIR: /home/runner/.cache/composer
    # Forks can read a public repository's caches, so private packages stay out of them.
    COMPOSER_CACHE_READ_ONLY: ${{ secrets.COMPOSER_AUTH != '' && !github.event.repository.private }}
"""
_KEY = """\
    DEPLOYER_SSH_KEY: ${{ secrets.DEPLOYER_SSH_KEY }}
    DEPLOYER_KNOWN_HOSTS: ${{ secrets.DEPLOYER_KNOWN_HOSTS }}
"""
_INSTALL = '- run: pipx install "$DEPLOYER_SOURCE"\n'
_READ_VITE_ENV = """\
- id: read
  run: |
    values=$(deployer assets --vite-env%s)
    echo "values=$values" >>"$GITHUB_OUTPUT"
  env:
"""
_UPLOAD = """\
- uses: actions/upload-artifact@v7
  with:
    name: assets
    path: ${{ runner.temp }}/assets
    include-hidden-files: true
    overwrite: true
    retention-days: 7
"""
_DOWNLOAD = """\
- uses: actions/download-artifact@v8
  with:
    name: assets
    path: ${{ runner.temp }}/assets
"""
_SERVICE = """\
services:
  database:
    image: %s
    env: {%s}
    ports: ["%d:%d"]
    options: --health-cmd "%s" --health-interval 5s --health-retries 20
"""
_MYSQL = "MYSQL_DATABASE: testing, MYSQL_USER: testing, MYSQL_PASSWORD: testing, MYSQL_RANDOM_ROOT_PASSWORD: 1"
_DATABASES = {
    "mysql": ("mysql:8.4", _MYSQL, 3306, "mysqladmin ping -h 127.0.0.1"),
    "mariadb": ("mariadb:11", _MYSQL, 3306, "healthcheck.sh --connect"),
    "pgsql": ("postgres:17", "POSTGRES_USER: testing, POSTGRES_PASSWORD: testing", 5432, "pg_isready -h 127.0.0.1"),
}
_MANAGER_SETUP = {"pnpm": "npm install --global pnpm", "bun": "npm install --global bun", "yarn": "corepack enable"}


class Workflow:
    def __init__(self, app: App, project: Project, settings_name: str, source: str, php: str | None) -> None:
        self.app, self.project, self.source, self.php = app, project, source, php or "8.4"
        self.repository = (app.repository or app.root).resolve()
        self.directory = app.root.resolve().relative_to(self.repository).as_posix()
        self.branch = project.config.branch or app.branch
        self.environment = project.stage or "production"
        self.flags = f" --config {shlex.quote(settings_name)}" if settings_name != "deploy.toml" else ""
        self.flags += f" --stage {shlex.quote(project.stage)}" if project.stage else ""
        uses_vite, has_commands = app.uses_vite and project.config.build.vite, bool(project.config.build.local)
        self.builds = uses_vite or has_commands
        self.reads_env = uses_vite or (has_commands and vite.uses_mix(self._has))
        self.phpunit = self._read("phpunit.xml") or self._read("phpunit.xml.dist")

    def text(self) -> str:
        jobs = {"test": self._test()} if self.phpunit else {}
        if self.reads_env:
            jobs["vite-env"] = self._vite_env(list(jobs))
        if self.builds:
            jobs["assets"] = self._assets(list(jobs))
        jobs["deploy"] = self._deploy(list(jobs))
        values = {"branch": self.branch, "environment": self.environment, "source": self.source}
        head = _HEAD % {name: json.dumps(value) for name, value in values.items()}
        return head + "\n".join(f"  {name}:\n{indent(job, '    ')}" for name, job in jobs.items())

    def _test(self) -> str:
        steps = self._checkout() + _PHP % {"php": json.dumps(self.php), "flags": ""}
        if self._has(".env.example"):
            steps += "- run: cp .env.example .env && php artisan key:generate\n"
        if self.builds:  # A test that renders a page needs the manifest.
            steps += self._node() + "".join(f"- run: {json.dumps(command)}\n" for command in self._build_commands())
        named = re.search(r'name="DB_CONNECTION"\s+value="(\w+)"', re.sub(r"(?s)<!--.*?-->", "", self.phpunit))
        driver = named[1] if named else envfile.values(self._read(".env.example")).get("DB_CONNECTION", "")
        if driver not in _DATABASES:
            steps += "- run: touch database/database.sqlite\n" * (driver == "sqlite")
            return self._job([], steps + "- run: php artisan test\n")
        image, settings, port, probe = _DATABASES[driver]
        login = "DB_DATABASE: testing, DB_USERNAME: testing, DB_PASSWORD: testing"
        steps += f"- run: php artisan test\n  env: {{DB_HOST: 127.0.0.1, DB_PORT: {port}, {login}}}\n"
        return self._job([], steps, _SERVICE % (image, settings, port, port, probe))

    def _vite_env(self, needs: list[str]) -> str:
        steps = self._checkout() + self._install() + _READ_VITE_ENV % self.flags + _KEY
        outputs = "outputs:\n  values: ${{ steps.read.outputs.values }}\n"
        remark = "# Reads the server's VITE_ settings, which the assets are built with.\n"
        return remark + self._job(needs, steps, self._in_environment() + outputs)

    def _assets(self, needs: list[str]) -> str:
        steps = self._checkout() + _PHP % {"php": json.dumps(self.php), "flags": " --no-dev --no-scripts"}
        steps += (
            self._node()
            + self._install()
            + f'- run: deployer assets --ref HEAD --to "$RUNNER_TEMP/assets"{self.flags}\n'
        )
        steps += "  env:\n    DEPLOYER_VITE_ENV: ${{ needs.vite-env.outputs.values }}\n" * self.reads_env
        remark = "# npm's packages run here. The job has no environment, so it cannot reach the SSH key.\n"
        return remark + self._job(needs, steps + _UPLOAD)

    def _deploy(self, needs: list[str]) -> str:
        confirm = f" --confirm {shlex.quote(self.project.stage or 'yes')}" * self.project.config.confirm
        steps = self._checkout("fetch-depth: 0 # To see whether the live commit would be dropped.")
        steps += _DOWNLOAD * self.builds + self._install()
        steps += (
            f"- run: exec deployer deploy --ref HEAD --lock-wait 600{self.flags}{confirm} ${{OLDER:+--allow-older}}\n"
        )
        steps += f"  env:\n{_KEY}    OLDER: ${{{{ inputs.allow-older || '' }}}}\n"
        steps += "    COMPOSER_AUTH: ${{ secrets.COMPOSER_AUTH }}\n"
        steps += "    DEPLOYER_ASSETS: ${{ runner.temp }}/assets\n" * self.builds
        # --ref HEAD is the commit that was tested, wherever `branch` has moved since. So the branch is checked here.
        only = "github.ref == 'refs/heads/{}'".format(self.branch.replace("'", "''"))
        return self._job(needs, steps, f"if: {json.dumps(only)}\n{self._in_environment()}", minutes=60)

    def _job(self, needs: list[str], steps: str, more: str = "", minutes: int = 30) -> str:
        text = f"needs: [{', '.join(needs)}]\n" * bool(needs) + f"runs-on: ubuntu-24.04\ntimeout-minutes: {minutes}\n"
        if self.directory != ".":
            text += f"defaults:\n  run:\n    working-directory: {json.dumps(self.directory)}\n"
        return f"{text}{more}steps:\n{indent(steps, '  ')}"

    def _in_environment(self) -> str:
        return f"environment: {json.dumps(self.environment)}\n"

    def _install(self) -> str:
        return _INSTALL + "  working-directory: .\n" * (self.directory != ".")

    def _checkout(self, *more: str) -> str:
        inputs = ["persist-credentials: false", *more]
        inputs += ["submodules: recursive"] * (self.repository / ".gitmodules").exists()
        attributes = self._read(".gitattributes") + read_text(str(self.repository / ".gitattributes"))
        inputs += ["lfs: true"] * ("filter=lfs" in attributes)
        return "- uses: actions/checkout@v7\n  with:\n" + "".join(f"    {line}\n" for line in inputs)

    def _node(self) -> str:
        manager, prefix = vite.manager(self._has), "" if self.directory == "." else f"{self.directory}/"
        pinned = next(filter(self._has, (".nvmrc", ".node-version")), None)
        lock = next(filter(self._has, ("pnpm-lock.yaml", "yarn.lock", "package-lock.json")), None)
        inputs = [f"node-version-file: {json.dumps(prefix + pinned)}" if pinned else "node-version: lts/*"]
        if lock and manager != "bun":
            inputs += [f"cache: {manager}", f"cache-dependency-path: {json.dumps(prefix + lock)}"]
        setup = f"- run: {_MANAGER_SETUP[manager]}\n" if manager in _MANAGER_SETUP else ""
        return setup + "- uses: actions/setup-node@v7\n  with:\n" + "".join(f"    {line}\n" for line in inputs)

    def _build_commands(self) -> list[str]:
        commands = self.project.config.build.local or [f"{vite.manager(self._has)} run build"]
        install = vite.clean_install(self._has)
        is_installed = any(map(vite.installs, commands))
        return commands if is_installed or not install else [install, *commands]

    def _has(self, name: str) -> bool:
        return (self.app.root / name).exists()

    def _read(self, name: str) -> str:
        return read_text(str(self.app.root / name))
