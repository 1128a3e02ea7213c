"""An app of a real one's shape, generated from a seed and laid over the lab's app.

With the framework it has 20,000 files in vendor/, a Composer plugin and a script of its own, 2,000 classes, 500 routes,
300 views, and assets that Vite and Tailwind build.
"""

import json
import random
import shutil
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

from lab import Project, Server, images
from lab.system import call

SEED = 15
PACKAGES, CLASSES_EACH, DATA_FILES_EACH, PROVIDERS = 100, 90, 60, 12
CONTROLLERS, ACTIONS, OTHER_CLASSES, VIEWS, COMPONENTS, MODULES = 100, 5, 1900, 270, 30, 150
ARCHIVES = "/var/www/packages"
NODE_PACKAGES = {
    "alpinejs": "3.14.1",
    "autoprefixer": "10.4.20",
    "axios": "1.7.7",
    "laravel-vite-plugin": "1.0.5",
    "postcss": "8.4.47",
    "tailwindcss": "3.4.13",
    "vite": "5.4.8",
}
WORDS = ("order", "invoice", "user", "team", "report", "price", "stock", "refund", "ticket", "export", "audit", "plan")
UTILITIES = [
    *(f"{kind}-{size}" for kind in ("p", "px", "m", "mt", "gap", "w", "h") for size in (1, 2, 3, 4, 6, 8, 12)),
    *(f"{kind}-{hue}-{tone}00" for kind in ("bg", "text") for hue in ("gray", "red", "sky") for tone in range(1, 10)),
]
FIXED = {
    ".gitignore": (images.APP / ".gitignore").read_text() + "/node_modules\n/public/build\n",
    "vite.config.js": """import laravel from 'laravel-vite-plugin';
export default { plugins: [laravel(['resources/css/app.css', 'resources/js/app.js'])] };
""",
    "postcss.config.js": "export default { plugins: { tailwindcss: {}, autoprefixer: {} } };\n",
    "tailwind.config.js": "export default { content: ['resources/views/**/*.blade.php', 'resources/js/**/*.js'] };\n",
    "resources/css/app.css": "@tailwind base;\n@tailwind components;\n@tailwind utilities;\n",
    "resources/views/home.blade.php": (images.APP / "resources/views/home.blade.php").read_text()
    + "@vite(['resources/css/app.css', 'resources/js/app.js'])\n",
}
# As plugins that keep a list of the installed packages do.
PLUGIN = r"""<?php

namespace Acme\Inventory;

use Composer\{Composer, EventDispatcher\EventSubscriberInterface, IO\IOInterface, Plugin\PluginInterface, Script};

class Plugin implements PluginInterface, EventSubscriberInterface
{
    public function activate(Composer $composer, IOInterface $io) {}

    public function deactivate(Composer $composer, IOInterface $io) {}

    public function uninstall(Composer $composer, IOInterface $io) {}

    public static function getSubscribedEvents()
    {
        return [Script\ScriptEvents::POST_AUTOLOAD_DUMP => 'write'];
    }

    public function write(Script\Event $event)
    {
        $composer = $event->getComposer();
        foreach ($composer->getRepositoryManager()->getLocalRepository()->getPackages() as $package) {
            $versions[$package->getName()] = $package->getVersion();
        }
        ksort($versions);
        file_put_contents($composer->getConfig()->get('vendor-dir').'/inventory.json', json_encode($versions));
    }
}
"""
PROVIDER = r"""<?php

namespace %s;

class Provider extends \Illuminate\Support\ServiceProvider
{
    public function boot()
    {
        $this->mergeConfigFrom(__DIR__.'/../data/0.php', __NAMESPACE__);
        $this->publishes([__DIR__.'/../data/1.php' => public_path('vendor/'.md5(__NAMESPACE__).'.txt')], 'assets');
    }
}
"""


def lay_over(project: Project, server: Server) -> None:
    framework = server.image.layer / "opt/lab/packages/framework"
    recipe = [Path(__file__).read_bytes(), json.dumps(FIXED).encode(), bytes(framework)]
    made = images.cached("real-app", recipe, partial(_generate, framework))
    call("cp", "-a", f"{made}/app/.", project.path)
    shutil.copytree(made / "packages", server.container.www / "packages")
    packages = json.loads((made / "packages.json").read_text())
    settings, lock = (json.loads(project.read(name)) for name in ("composer.json", "composer.lock"))
    settings["require"] |= {package["name"]: "*" for package in packages}
    settings["scripts"]["post-autoload-dump"].append("@php artisan vendor:publish --tag=assets --force")
    settings["config"]["allow-plugins"] = {"acme/inventory": True}
    lock["packages"][0]["dist"] = {"type": "zip", "url": f"{ARCHIVES}/framework.zip", "reference": "1.0.0"}
    del lock["packages"][0]["transport-options"]
    lock["packages"] += packages
    project.write("composer.json", json.dumps(settings, indent=4))
    project.write("composer.lock", json.dumps(lock, indent=4))
    project.commit("Grow to a real app's size")


def add_class(project: Project) -> None:
    name = f"Added{project.version.upper()}"
    project.write(f"app/Order/{name}.php", _class(random.Random(name), "App\\Order", name))


def update_packages(project: Project) -> None:
    """Five of them get a new version."""
    lock = json.loads(project.read("composer.lock"))
    libraries = [package for package in lock["packages"] if package["name"].startswith("acme/library")]
    for package in random.Random(project.version).sample(libraries, 5):
        package["version"] = package["dist"]["reference"] = f"1.{project.version[1:]}.0"
    project.write("composer.lock", json.dumps(lock, indent=4))


def change_script(project: Project) -> None:
    project.write("resources/js/app.js", f"{project.read('resources/js/app.js')}console.log('{project.version}');\n")


def _generate(framework: Path, target: Path) -> None:
    dice = random.Random(SEED)
    (target / "packages").mkdir(parents=True)
    shutil.make_archive(str(target / "packages/framework"), "zip", framework.parent, framework.name)
    packages = [_library(dice, target, number) for number in range(PACKAGES)]
    plugin = {"type": "composer-plugin", "require": {"composer-plugin-api": "^2.0"}}
    plugin["extra"] = {"class": "Acme\\Inventory\\Plugin"}
    packages.append(_package(target, "inventory", {"src/Plugin.php": PLUGIN}) | plugin)
    (target / "packages.json").write_text(json.dumps(packages))
    for path, text in (FIXED | _code(dice) | _views(dice) | _scripts(dice)).items():
        (target / "app" / path).parent.mkdir(parents=True, exist_ok=True)
        (target / "app" / path).write_text(text)
    call("npm", "install", "--no-audit", "--no-fund", cwd=target / "app")


def _library(dice: random.Random, target: Path, number: int) -> dict[str, Any]:
    namespace, files = f"Acme\\Library{number}", {}
    for index in range(CLASSES_EACH):
        folder = dice.choice(WORDS).title()
        files[f"src/{folder}/Part{index}.php"] = _class(dice, f"{namespace}\\{folder}", f"Part{index}")
    for index in range(DATA_FILES_EACH):
        rows = "".join(f"    '{_name(dice)}' => '{_sentence(dice)}',\n" for _ in range(dice.randint(5, 60)))
        files[f"data/{index}.php"] = f"<?php\n\nreturn [\n{rows}];\n"
    if number >= PROVIDERS:
        return _package(target, f"library{number}", files)
    files["src/Provider.php"] = PROVIDER % namespace
    return _package(target, f"library{number}", files) | {
        "extra": {"laravel": {"providers": [f"{namespace}\\Provider"]}}
    }


def _package(target: Path, name: str, files: dict[str, str]) -> dict[str, Any]:
    """Its entry in the lock. The archive is on the server, as it would be in Composer's cache."""
    with zipfile.ZipFile(target / f"packages/{name}.zip", "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(f"{name}/{path}", (2024, 1, 1, 0, 0, 0)), text, zipfile.ZIP_DEFLATED)
    dist = {"type": "zip", "url": f"{ARCHIVES}/{name}.zip", "reference": "1.0.0"}
    autoload = {"psr-4": {f"Acme\\{name.title()}\\": "src/"}}
    return {"name": f"acme/{name}", "version": "1.0.0", "type": "library", "dist": dist, "autoload": autoload}


def _code(dice: random.Random) -> dict[str, str]:
    files, routes = {}, (images.APP / "routes/web.php").read_text()
    for index in range(OTHER_CLASSES):
        folder = dice.choice(WORDS).title()
        files[f"app/{folder}/Part{index}.php"] = _class(dice, f"App\\{folder}", f"Part{index}")
    for index in range(CONTROLLERS):
        name, actions = f"Area{index}Controller", ""
        for action in range(ACTIONS):
            view = f"view('pages.page{dice.randrange(VIEWS)}', ['rows' => [$id]])"
            actions += f"    public function show{action}($id)\n    {{\n        return {view};\n    }}\n\n"
            handler = f"[App\\Http\\Controllers\\{name}::class, 'show{action}']"
            routes += f"Route::get('/area{index}/{{id}}/{WORDS[action]}', {handler})->name('{index}.{action}');\n"
        files[f"app/Http/Controllers/{name}.php"] = _class(dice, "App\\Http\\Controllers", name, actions)
    return files | {"routes/web.php": routes}


def _class(dice: random.Random, namespace: str, name: str, more: str = "") -> str:
    methods = "\n".join(
        f"""    /**
     * {_sentence(dice)}
     */
    public function {_name(dice)}{index}(array $rows, int $limit = {dice.randrange(100)}): array
    {{
        if (count($rows) > $limit) {{
            throw new \\LengthException('{_sentence(dice)}');
        }}

        return array_map(fn ($row) => $row['{_name(dice)}'] ?? null, $rows);
    }}
"""
        for index in range(dice.randint(1, 16))
    )
    return f"<?php\n\nnamespace {namespace};\n\nclass {name}\n{{\n{more}{methods}}}\n"


def _views(dice: random.Random) -> dict[str, str]:
    def styled() -> str:
        return f'<div class="{" ".join(dice.sample(UTILITIES, 4))}">'

    def block() -> str:
        part = f"x-part{dice.randrange(COMPONENTS)}"
        rows = f'@foreach ($rows as $row)\n<{part} :title="$row">{_sentence(dice)}</{part}>\n@endforeach'
        return f"{styled()}\n{rows}\n<p>{{{{ count($rows) }}}} {_sentence(dice)}</p>\n</div>\n"

    component = "@props(['title'])\n%s{{ $title }} {{ $slot }}</div>\n"
    files = {f"components/part{index}": component % styled() for index in range(COMPONENTS)}
    files |= {f"pages/page{index}": "".join(block() for _ in range(dice.randint(1, 6))) for index in range(VIEWS)}
    return {f"resources/views/{name}.blade.php": text for name, text in files.items()}


def _scripts(dice: random.Random) -> dict[str, str]:
    files, entry = {}, "import Alpine from 'alpinejs';\nimport axios from 'axios';\nwindow.axios = axios;\n"
    for index in range(MODULES):
        methods = "".join(
            f"  async {_name(dice)}{n}(id) {{ this.rows = (await axios.get(`/{_name(dice)}/${{id}}`)).data; }},\n"
            for n in range(dice.randint(3, 25))
        )
        files[f"resources/js/parts/{index}.js"] = f"export default () => ({{\n  rows: [],\n{methods}}});\n"
        entry += f"import part{index} from './parts/{index}.js';\nAlpine.data('part{index}', part{index});\n"
    settings = {"private": True, "type": "module", "scripts": {"build": "vite build"}, "devDependencies": NODE_PACKAGES}
    return files | {"resources/js/app.js": f"{entry}Alpine.start();\n", "package.json": json.dumps(settings, indent=4)}


def _name(dice: random.Random) -> str:
    return dice.choice(WORDS) + dice.choice(WORDS).title()


def _sentence(dice: random.Random) -> str:
    return " ".join(dice.choices(WORDS, k=dice.randint(4, 10))).capitalize() + "."
