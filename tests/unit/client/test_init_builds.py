"""`init` finds the asset builds that a deploy would not run by itself."""

import json
import subprocess
import tomllib

import pytest

from deployer.client.init import app, files

MIX = "mix.js('resources/js/app.js', 'public/js').sass('resources/sass/app.scss', 'css');"


def scripts(**named):
    return json.dumps({"scripts": named})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            {
                "package.json": scripts(dev="mix", production="mix --production"),
                "package-lock.json": "{}",
                "webpack.mix.js": MIX,
                ".gitignore": "/public/js/\n/public/css/*.css\n/public/mix-manifest.json\n/public/hot\n",
            },
            {
                "local": ["npm ci && npm run production"],
                "include": ["public/css", "public/js", "public/mix-manifest.json"],
            },
        ),
        ({"package.json": scripts(prod="mix"), "webpack.mix.js": MIX}, None),
        (
            {"package.json": scripts(build="vite"), "vite.config.js": "'public/build'", ".gitignore": "public/build"},
            None,
        ),
        ({"package.json": "{", "webpack.mix.js": MIX, ".gitignore": "public/js"}, None),
        (
            {"package.json": scripts(build="sass in.scss ./public/dist/css/all.css"), ".gitignore": "/public/dist"},
            {"local": ["npm install && npm run build"], "include": ["public/dist"]},
        ),
        (
            {
                "package.json": scripts(build="vite build"),
                "vite.config.js": "",
                "front end/package.json": "\ufeff" + scripts(build="vite build"),
                "front end/yarn.lock": "",
                "front end/vite.config.ts": "publicDir: 'public/static', build: { outDir: '../public/spa' }",
                ".gitignore": "/public/spa\nstatic\n",
            },
            {
                "local": ["npm install && npm run build", "cd 'front end' && yarn install && yarn run build"],
                "include": ["public/spa"],
            },
        ),
    ],
    ids=["Mix", "Mix with committed output", "Vite", "a broken package.json", "Sass", "a subdirectory beside Vite"],
)
def test_the_settings_name_the_build_and_its_output(tmp_path, written, expected):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for path, text in {"artisan": "", **written}.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    settings = files.settings(app.read(tmp_path), "/var/www/app", ["web1"], None, {})
    assert tomllib.loads(settings).get("build") == expected
