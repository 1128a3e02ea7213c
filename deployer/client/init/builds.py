"""Asset builds that a deploy does not run by itself: Mix, other bundlers, and front ends in a subdirectory."""

import json
import posixpath
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deployer.client.source import git, vite
from deployer.config.reference import toml_value
from deployer.protocol.cuts import read_text
from deployer.protocol.failure import Failure

_SCRIPTS = ("production", "prod", "build")
_OTHER_SETTINGS = ("package.json", "*.config.*", "angular.json", "gulpfile.*")
_MIX_OUTPUT = re.compile(r"""\.(?:js|ts|sass|less|stylus|css|postCss)\(\s*['"][^'"]+['"]\s*,\s*['"]([\w./-]+)['"]""")
_PATH = re.compile(r"(?<![\w./-])(?:\.\.?/)*public/[\w.-]+(?:/[\w.-]+)*")
_NO_OUTPUT = ("public/storage", "public/hot")


class Build(NamedTuple):
    name: str
    command: str
    outputs: list[str]


def find_builds(root: Path) -> list[Build]:
    """Only those whose output git ignores: what is committed goes up as it is."""
    listed: list[str] = []
    with suppress(Failure):
        listed = git.run(str(root), "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    packages = [path for path in listed if posixpath.basename(path) == "package.json"]
    folders = [posixpath.dirname(path) for path in packages if not re.search("(^|/)(node_modules|vendor)/", path)]
    return [build for folder in sorted(folders) if (build := _build_in(root, folder))]


def settings(root: Path, builds: list[Build], uses_vite: bool) -> list[str]:
    """The lines for deploy.toml. `build.local` takes the place of a Vite app's own build, so it names that too."""
    commands = [_command(root, "build")] * uses_vite + [build.command for build in builds]
    outputs = sorted({path for build in builds for path in build.outputs})
    lines = ["", "# The assets are built on this machine, and go up with the release.", "[build]"]
    return [*lines, f"local = {toml_value(commands)}", f"include = {toml_value(outputs)}"]


def _build_in(root: Path, folder: str) -> Build | None:
    home, script = root / folder, None
    with suppress(ValueError, KeyError, TypeError):
        script = next((name for name in _SCRIPTS if name in json.loads(_text(home / "package.json"))["scripts"]), None)
    mix = "".join(_text(home / name) for name in vite.MIX_FILES)
    if not script or (not folder and not mix and vite.config_file(lambda name: (home / name).exists())):
        return None
    texts = [mix, *(_text(file) for pattern in _OTHER_SETTINGS for file in sorted(home.glob(pattern)))]
    named = {posixpath.normpath(posixpath.join(folder, path)) for text in texts for path in _PATH.findall(text)}
    if mix and not folder:
        named |= {"public/mix-manifest.json", *(f"public/{path}" for path in _MIX_OUTPUT.findall(mix))}
        named |= {path for path in ("public/fonts", "public/images") if (root / path).is_dir()}  # For url() in CSS.
    paths = {path.replace("public/public/", "public/") for path in named if path.startswith("public/")}
    outputs = sorted({output for path in paths if (output := _ignored(root, path))} - set(_NO_OUTPUT))
    if not outputs:
        return None
    command = _command(home, script)
    if folder:
        return Build(f"a build in {folder}", f"cd {shlex.quote(folder)} && {command}", outputs)
    return Build("Mix" if mix else "an asset build", command, outputs)


def _command(home: Path, script: str) -> str:
    manager = vite.manager(lambda name: (home / name).exists())
    install = "ci" if manager == "npm" and (home / "package-lock.json").exists() else "install"
    return f"{manager} {install} && {manager} run {script}"


def _ignored(root: Path, path: str) -> str | None:
    """The outermost folder of that path that git ignores, or the path itself if git ignores what is built there."""
    parts = path.split("/")
    for candidate in ("/".join(parts[:depth]) for depth in range(2, len(parts) + 1)):
        inside = ["app.js", "app.css"] if candidate == path else []
        with suppress(Failure):  # It exits 1 when none is ignored.
            git.run(str(root), "check-ignore", "--", candidate, *(f"{candidate}/{name}" for name in ["-", *inside]))
            return candidate
    return None


def _text(file: Path) -> str:
    return read_text(str(file)).removeprefix("\ufeff") if file.is_file() else ""
