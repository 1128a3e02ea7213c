"""The settings in deploy.toml. The reference page and the JSON Schema are made from these models."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from deployer.config.queues import Doctor, Units
from deployer.config.section import Seconds, Section
from deployer.protocol.reports import Outcome

Role = Literal["web", "worker"]
StepName = Literal["check", "upload", "build", "switch", "migrate", "health", "restart", "verify", "prune"]


def _site_path(path: str) -> str:
    if not path.startswith(("/", "~/")) or path.strip("/") == "":
        raise ValueError('must be the site\'s own directory on the server, such as "/var/www/example.com"')
    if PurePosixPath(path).name == "current":
        raise ValueError(f'must be the directory that holds `current`: "{PurePosixPath(path).parent}"')
    return path


def _inside_app(path: str) -> str:
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts or not pure.parts:
        raise ValueError('must be a path inside the app, such as "public/uploads"')
    return str(pure)


def _shareable(path: str) -> str:
    if path in ("bootstrap", "vendor") or path.startswith("bootstrap/cache"):
        raise ValueError(f"{path} belongs to one release, and sharing it would change the live one")
    return path


def _http_url(url: str) -> str:
    if not url.startswith(("http://", "https://", "/")):
        raise ValueError('must be a URL such as "https://example.com/up", or a path such as "/up"')
    try:
        _ = urlsplit(url).port
    except ValueError:  # Its own message would quote a piece of the password.
        raise ValueError("has a port that is no number; in a password, write / as %2F, # as %23 and ? as %3F") from None
    return url


def _page(path: str) -> str:
    if not path.startswith("/") or path.startswith("//"):
        raise ValueError('must be a path under APP_URL, such as "/pricing"')
    return path


def _script(script: str) -> str:
    """Text copied from a web page has these spaces. In quotes, a comment or a here-document they may be meant."""
    if "\u00a0" in re.sub(r"""(?s)'[^']*'|"(?:\\.|[^"\\])*"|#[^\n]*|<<.*""", "", script):
        raise ValueError("has a no-break space (U+00A0), at which a shell does not split words; type a plain one")
    return script


Trimmed = Annotated[str, AfterValidator(lambda text: text.strip())]
AppPath = Annotated[Trimmed, AfterValidator(_inside_app)]


class Host(Section):
    ssh: str = Field(min_length=1, description="What you type after `ssh`, with an optional `:port`.")
    roles: list[Role] = Field(
        default=["web", "worker"], min_length=1, description="`web` is health checked; `worker` must run workers."
    )


class Ssh(Section):
    config: str | None = Field(default=None, description="An ssh config file, as `ssh -F`. Default: your own.")
    transport: Literal["auto", "openssh", "fabric"] = Field(
        default="auto", description="What logs in. `auto` is your `ssh`, or Fabric for `DEPLOYER_SSH_KEY` or no `ssh`."
    )
    timeout: Seconds = Field(default=20, description="Seconds to connect, and of silence before a link counts as lost.")
    python: str = Field(default="python3", pattern=r"^[\w./+-]+$", description="Python 3.8 or later on the server.")


class Build(Section):
    local: list[Annotated[str, AfterValidator(_script)]] = Field(
        default=[], description="Commands to run on this machine before the upload. Default: a Vite app's own build."
    )
    vite: bool = Field(
        default=True, description="Build a Vite app's assets, and refuse a release that lacks their manifest."
    )
    include: list[AppPath] = Field(
        default=[], description="Git-ignored output to upload. Vite's goes up by itself when the deploy builds it."
    )
    exclude: list[str] = Field(default=[], description="Patterns, as in .gitignore, to leave out of the release.")
    reuse: bool = Field(
        default=True, description="Reuse the last assets and `vendor/` while their inputs are the same."
    )
    composer: str | None = Field(default=None, description="Composer on the server. Default: found on the PATH.")
    caches: list[Literal["config", "route", "event", "view", "packages"]] = Field(
        default=["config", "route", "event", "view", "packages"],
        description="The caches to build. `packages` runs what packages add to `artisan optimize`.",
    )
    assets: list[AppPath] = Field(
        default=["public/build/assets"], description="Directories of hashed assets to keep reachable for open tabs."
    )
    timeout: Seconds = Field(default=900, description="Seconds for each build command.")


class Health(Section):
    enabled: bool = Field(default=True, description="Whether to check the web tier.")
    url: Annotated[Trimmed, AfterValidator(_http_url)] | None = Field(
        default=None,
        description="A URL or a path, requested on each web host. Default: `/up`, or else `/`, at APP_URL.",
    )
    status: int | None = Field(default=None, ge=100, le=599, description="The status to expect. Default: any 2xx.")
    text: str | None = Field(default=None, description="Text that the answer must contain.")
    pages: list[Annotated[Trimmed, AfterValidator(_page)]] = Field(
        default=[], description="Paths to request in the rehearsal, besides the health path, `/` and the login page."
    )
    timeout: Seconds = Field(default=10, description="Seconds that an answer should take. We wait three times that.")


class Migrate(Section):
    when: Literal["auto", "after_switch", "before_switch", "never"] = Field(
        default="auto", description="`auto` runs each migration at the moment that its kind needs."
    )
    grace: float = Field(
        default=2,
        ge=0,
        le=3600,
        description="Seconds allowed for old requests that cannot be seen, before a drop or rename.",
    )
    hold: float = Field(
        default=10, ge=0, le=600, description="Seconds that traffic may wait for a migration that breaks both releases."
    )
    lock_wait: Seconds = Field(
        default=15, description="Seconds to keep trying for a table that another session has locked."
    )
    backup: bool = Field(default=True, description="Dump a table before it, or a column of it, is dropped.")
    timeout: Seconds = Field(
        default=3600, description="Seconds to wait for migrations. One that takes longer is not killed."
    )


class Workers(Section):
    mode: Literal["auto", "queue", "horizon", "none"] = Field(
        default="auto",
        description="`queue` and `horizon` require that kind on each worker host; `none` skips both.",
    )
    expect: int | None = Field(
        default=None,
        ge=0,
        description="Queue workers on each worker host. Default: what the manager has, and what ran before.",
    )
    start_timeout: Seconds = Field(default=30, description="Seconds for a replacement to become ready.")
    drain_timeout: Seconds | None = Field(
        default=None, description="Seconds for a running job to end. Default: the workers' own timeouts."
    )
    max_failed_jobs: int | None = Field(
        default=None, ge=0, description="Roll back when more jobs than this fail meanwhile."
    )
    ping: bool = Field(default=False, description="Also send a job, and see the new release run it.")
    ignore: list[str] = Field(
        default=[], description="Commands, Supervisor programs or systemd units to leave running. `*` matches any text."
    )
    ignore_users: list[str] = Field(default=[], description="Accounts whose workers belong to other sites.")


class Hook(Section):
    run: Annotated[str, Field(min_length=1), AfterValidator(_script)] = Field(
        description="Commands for `bash -euo pipefail`."
    )
    before: StepName | None = Field(default=None, description="The step to run before.")
    after: StepName | None = Field(default=None, description="The step to run after.")
    on: Literal["failure"] | None = Field(
        default=None, description="Run when the deploy has failed, after any rollback."
    )
    local: bool = Field(default=False, description="Run once in the project, not on the servers.")
    roles: list[Role] = Field(default=["web", "worker"], description="The hosts to run on.")
    once: bool = Field(default=False, description="Run only on the first of those hosts.")
    timeout: Seconds = Field(default=300, description="Seconds before it is stopped and counts as failed.")

    @model_validator(mode="after")
    def _has_one_moment(self) -> Self:
        if sum(moment is not None for moment in (self.before, self.after, self.on)) != 1:
            raise ValueError("needs exactly one of `before`, `after` and `on`")
        return self


class Notify(Section):
    url: str | None = Field(default=None, description="The webhook. Prefer `url_env`.")
    url_env: str | None = Field(
        default=None, pattern=r"^\w+$", description="The name of the environment variable that holds the webhook."
    )
    format: Literal["auto", "slack", "discord", "json"] = Field(
        default="auto", description="`auto` knows Slack and Discord by their URLs, and sends others the JSON report."
    )
    on: list[Outcome] = Field(default=list(get_args(Outcome)), description="The outcomes to announce.")
    tasks: list[Literal["deploy", "rollback", "env-push", "verify", "doctor"]] = Field(
        default=["deploy", "rollback", "env-push"],
        description="The tasks to announce. `doctor` reports when its findings change.",
    )
    timeout: Seconds = Field(default=5, description="Seconds to wait for the webhook.")

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("needs exactly one of `url` and `url_env`")
        return self


def _host_table(host: object) -> object:
    return {"ssh": host} if isinstance(host, str) else host


def _distinct(hosts: list[Host]) -> list[Host]:
    names = [host.ssh for host in hosts]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"lists {name} twice; give one entry both roles")
    return hosts


class Config(Section):
    path: Annotated[Trimmed, AfterValidator(_site_path)] = Field(description="The site's directory on each server.")
    hosts: Annotated[
        list[Annotated[Host, BeforeValidator(_host_table, json_schema_input_type=Host | str)]],
        AfterValidator(_distinct),
    ] = Field(min_length=1, max_length=100, description="The servers. The first one runs the migrations.")
    branch: str | None = Field(
        default=None, pattern=r"^[^\s*?\[-]\S*$", description="The branch to deploy. Default: what is checked out."
    )
    keep: int = Field(default=5, ge=2, description="Good releases to keep.")
    shared: list[Annotated[AppPath, AfterValidator(_shareable)]] = Field(
        default=[], description="Paths that outlive a release, besides `.env` and `storage`."
    )
    php: str | None = Field(default=None, description="PHP on the server. Default: the workers' own, or else `php`.")
    web_user: str | None = Field(
        default=None, description="The account that PHP-FPM serves the site as. Default: detected."
    )
    confirm: bool = Field(default=False, description="Ask before any task changes the servers. Best set for one stage.")
    ssh: Ssh = Field(default_factory=Ssh)
    build: Build = Field(default_factory=Build)
    health: Health = Field(default_factory=Health)
    migrate: Migrate = Field(default_factory=Migrate)
    workers: Workers = Field(default_factory=Workers)
    hooks: list[Hook] = Field(default=[], description="Commands to run around the steps.")
    notify: list[Notify] = Field(default=[], description="Webhooks to tell how each run ended.")
    doctor: Doctor = Field(default_factory=Doctor)
    units: Units = Field(default_factory=Units)
