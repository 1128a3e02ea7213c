import os

import pytest

from deployer.client.source import build, vite
from deployer.client.source.select import from_directory
from deployer.config.models import Build

VITE = {"vite.config.js": "", "package.json": "{}"}


@pytest.fixture
def source_of(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def source_of(files):
        for name, text in {"artisan": "", **files}.items():
            (tmp_path / "app" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "app" / name).write_text(text)
        return from_directory(tmp_path / "app")

    return source_of


@pytest.mark.parametrize(
    ("files", "settings", "commands", "output"),
    [
        ({}, {}, [], None),
        ({}, {"local": ["make"]}, ["make"], None),
        (VITE, {}, ["npm run build"], "public/build"),
        (VITE, {"vite": False}, [], None),
        (VITE, {"local": ["make"]}, ["make"], "public/build"),
        (VITE, {"include": ["public/build"]}, [], None),
        (VITE | {"public/build/manifest.json": "{}"}, {}, [], None),
        (VITE | {"public/manifest.json": "{}", "pnpm-lock.yaml": ""}, {}, ["pnpm run build"], "public/build"),
        (VITE | {"package.json": '{"scripts": {"build:ssr": ""}}'}, {}, ["npm run build:ssr"], "public/build"),
        ({"vite.config.ts": "// buildDirectory: 'a'\n buildDirectory: 'dist',"}, {}, ["npm run build"], "public/dist"),
        ({"vite.config.js": "laravel({input: ['js/a.js'], buildDirectory: 'b'})"}, {}, ["npm run build"], "public/b"),
        ({"vite.config.js": "input: 'js/a.js', // buildDirectory: 'b'"}, {}, ["npm run build"], "public/build"),
    ],
)
def test_what_is_built(source_of, files, settings, commands, output):
    recipe = build.recipe(Build(**settings), source_of(files))
    assert (recipe.commands, recipe.vite_output) == (commands, output)


def test_a_missing_npm_is_named(source_of, monkeypatch, tmp_path):
    recipe = build.recipe(Build(), source_of(VITE))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "there is no npm on this machine" in build.missing_tool(Build(), recipe).message


@pytest.mark.parametrize("installed", [".package-lock.json", ".modules.yaml", ".yarn-integrity", "vite"])
def test_packages_are_installed_when_missing_or_older_than_the_lock(tmp_path, installed):
    (tmp_path / "package-lock.json").touch()
    assert vite.install_command(tmp_path).startswith("npm ci")
    (tmp_path / "node_modules" / installed).mkdir(parents=True)
    assert vite.install_command(tmp_path) is None
    os.utime(tmp_path / "node_modules" / installed, (1e9, 1e9))
    (tmp_path / "node_modules/.vite-temp").mkdir()  # `npm run dev` has run since.
    assert vite.install_command(tmp_path).startswith("npm ci")


STOCK_CSS = {"resources/css/app.css": "@source '../../vendor/laravel/framework/src/**/*.blade.php';"}


@pytest.mark.parametrize(
    ("files", "settings", "is_refused"),
    [
        (STOCK_CSS, {}, True),
        ({"vite.config.js": "alias: {ziggy: resolve('vendor/tightenco/ziggy')}"}, {}, True),
        ({"tailwind.config.js": "content: ['./vendor/laravel/jetstream/**/*.php']"}, {}, True),
        (STOCK_CSS | {"vendor/autoload.php": ""}, {}, False),
        (STOCK_CSS, {"local": ["composer install", "npm run build"]}, False),
        ({"resources/css/app.css": "@import './vendor/slick/theme.css';\n/* '../../vendor/a/b' */"}, {}, False),
        ({"vite.config.js": "chunkFileNames: 'vendor/[name].js'"}, {}, False),
    ],
)
def test_assets_that_read_vendor_are_not_built_without_it(source_of, files, settings, is_refused):
    source = source_of(VITE | files)
    obstacle = build.missing_vendor(source, build.recipe(Build(**settings), source))
    assert "reads from vendor/" in obstacle.message if is_refused else obstacle is None
