"""A release made from the last one's vendor/ equals what real Composer, with its scripts, makes from nothing."""

import glob
import json
import random
import re
import zipfile

import pytest

from lab import CURRENT, faults

SCRATCH = "/var/www/app/scratch/releases/new"
RUNS = "/var/lib/lab/composer-runs"
PLUGIN = r"""<?php
namespace Acme;

class Plugin implements \Composer\Plugin\PluginInterface, \Composer\EventDispatcher\EventSubscriberInterface
{
    public function activate($composer, $io) {}
    public function deactivate($composer, $io) {}
    public function uninstall($composer, $io) {}
    public static function getSubscribedEvents() { return ['%s' => 'handle']; }
    public function handle($event) { $composer = $event->getComposer(); %s }
}
"""
# A file for each package, none of which it ever deletes.
INVENTORY = """@mkdir('vendor/inventory');
    foreach ($composer->getRepositoryManager()->getLocalRepository()->getPackages() as $package) {
        file_put_contents('vendor/inventory/'.strtr($package->getName(), '/', '-'), $package->getVersion());
    }"""


class App:
    def __init__(self, server, project):
        self.server, self.project = server, project
        project.configure({"workers": {"mode": "none"}, "build": {"caches": []}, "health": {"enabled": False}})
        count = f"file_put_contents('{RUNS}', $argv[1].' ', FILE_APPEND);"
        server.write("/usr/bin/composer", server.read("/usr/bin/composer").replace("<?php", f"<?php {count}", 1), 0o755)
        server.write(RUNS, "", 0o666)

    def edit(self, name, change):
        document = json.loads(self.project.read(name))
        change(document)
        self.project.write(name, json.dumps(document))

    def lock(self, name, files, **fields):
        """Add a package from a path repository or, with no files, remove it."""
        entry = {"name": name, "version": "1.0.0", "type": "library", **fields}
        entry |= {"dist": {"type": "path", "url": f"packages/{name}"}, "transport-options": {"symlink": False}}
        for path, text in {"composer.json": "{}", **files}.items():
            self.project.write(f"packages/{name}/{path}", text)
        others = [one for one in json.loads(self.project.read("composer.lock"))["packages"] if one["name"] != name]
        self.edit("composer.lock", lambda lock: lock.update(packages=[entry, *others] if files else others))

    def plugin(self, event, code):
        fields = {"require": {"composer-plugin-api": "^2.0"}, "extra": {"class": "Acme\\Plugin"}}
        files = {"Plugin.php": PLUGIN % (event, code)}
        self.lock("acme/plugin", files, type="composer-plugin", autoload={"classmap": ["Plugin.php"]}, **fields)
        self.edit("composer.json", lambda settings: settings["config"].update({"allow-plugins": {"acme/*": True}}))

    def deploy(self):
        """The commands that Composer got."""
        self.project.commit()
        self.server.run(f": >{RUNS}")
        self.project.run("deploy").expect(0)
        return self.server.read(RUNS).split()

    def require_as_from_scratch(self):
        # The Composer of that image names its classes at random.
        random_names = "-I 'Composer[A-Za-z]*Init'" if self.project.laravel == 8 else ""
        self.project.git("archive", f"--output={self.server.container.www}/source.tar", "HEAD")
        self.server.run(
            f"""set -e; rm -rf {SCRATCH}; mkdir -p {SCRATCH}; cd {SCRATCH}; tar xf /var/www/source.tar
            composer install --no-dev --optimize-autoloader --no-interaction --quiet
            diff -r --no-dereference {random_names} -I setApcuPrefix -x storage -x cache -x .env -x REVISION \\
                . {CURRENT}/ >&2""",
            user="deploy",
        )


@pytest.fixture
def app(server, project):
    return App(server, project)


def test_a_seeded_history_with_a_plugin_and_scripts(app, server, project):
    rng, classes = random.Random(15), []

    def add_classes():
        for _ in range(8):
            # Names that sort differently by case, by a digit, or by where the namespace ends.
            *folders, name = (rng.choice(["A", "a", "A1", "A_", "Ab", "Zed"]) for _ in range(rng.randint(1, 3)))
            kind = rng.choice(["class", "final class", "abstract class", "interface", "trait"])
            namespace = "\\".join(["App", *folders])
            classes.append("/".join(["app", *folders, f"{name}.php"]))
            project.write(classes[-1], f"<?php\n\nnamespace {namespace};\n\n{kind} {name}\n{{\n}}\n")

    def move_classes():
        for path in rng.sample(classes, 4):
            (project.path / path).unlink(missing_ok=True)
        add_classes()

    def unshadow():
        (project.path / "app/Shadow.php").unlink()

    def settings(document):
        document["config"]["apcu-autoloader"] = True
        document["scripts"]["pre-install-cmd"] = "@php -r \"file_put_contents('public/first', +is_dir('vendor'));\""
        listing = "implode(' ', glob('app/*')).getenv('COMPOSER_DEV_MODE')"
        document["scripts"]["post-autoload-dump"].append(f"@php -r \"file_put_contents('public/last', {listing});\"")

    shadow = "<?php\nnamespace App;\nclass Shadow {}\n"
    app.edit("composer.json", settings)
    app.plugin("post-autoload-dump", INVENTORY)
    app.lock("acme/old", {"file": ""})
    app.lock("acme/shadowed", {"Shadow.php": shadow}, autoload={"psr-4": {"App\\": ""}})
    project.write("app/Shadow.php", shadow)
    add_classes()
    assert app.deploy() == ["install"]

    changes = [
        (project.change, "run-script"),
        (add_classes, "run-script"),
        (move_classes, "run-script"),
        (unshadow, "install"),
        (lambda: app.lock("acme/old", {}), "install"),
    ]
    prefixes = set()
    for change, command in rng.sample(changes, len(changes)):
        change()
        assert app.deploy() == [command]
        app.require_as_from_scratch()
        prefixes.update(
            re.findall(r"setApcuPrefix\('(.+)'\)", server.read(f"{CURRENT}/vendor/composer/autoload_real.php"))
        )
    assert len(prefixes) == len(changes)


def test_what_a_plugin_reads_and_writes_is_never_stale(app, server, project):
    def changed(path):
        project.write(path, f"{project.change()}\n")
        return app.deploy()

    # It reads a file that `extra` leads to, as packages are installed.
    project.write("fixes.json", '["fixes/one"]')
    project.write("fixes/one", "")
    app.edit("composer.json", lambda settings: settings.update(extra={"list": "fixes.json"}))
    read_list = "json_decode(file_get_contents($composer->getPackage()->getExtra()['list']))"
    app.plugin("post-package-install", f"copy({read_list}[0], 'vendor/fixed');")
    app.deploy()
    assert changed("unrelated") == []
    assert changed("fixes/one") == ["install"]
    app.require_as_from_scratch()

    # It reads a file by a name that nothing shows.
    app.plugin("post-install-cmd", "copy(strrev('detalernu'), 'vendor/copied'); touch('public/made');")
    app.deploy()
    assert changed("unrelated") == ["run-script", "install"]
    app.require_as_from_scratch()

    # It writes outside vendor/ as packages are installed.
    app.plugin("post-package-install", "touch('public/published');")
    app.deploy()
    changed("unrelated")
    app.require_as_from_scratch()

    app.plugin("post-package-install", "file_put_contents('vendor/home.json', json_encode(getcwd()));")
    app.deploy()
    changed("unrelated")
    assert json.loads(server.read(f"{CURRENT}/vendor/home.json")).endswith(server.current())


def test_each_release_gets_the_caches_of_packages(server, project):
    register = "method_exists($this, 'optimizes') && $this->optimizes('icons:cache', key: 'icons');"
    project.replace("app/Providers/AppServiceProvider.php", "// on boot", register)
    command = "Artisan::command('icons:cache', fn () => +! touch(base_path('bootstrap/cache/icons.php')));"
    project.write("routes/console.php", project.read("routes/console.php") + command)
    project.configure({"workers": {"mode": "none"}})
    for _ in range(2):
        project.change()
        project.run("deploy").expect(0)
        assert server.exists(f"{CURRENT}/bootstrap/cache/icons.php") == (project.laravel > 11)


def test_views_are_reused_only_while_all_their_inputs_are_the_same(server, project):
    def view(name, text):
        project.write(f"resources/views/{name}.blade.php", text)

    def badge(parameters):
        body = f"function __construct({parameters}) {{}} function render() {{ return ''; }}"
        code = (
            f"<?php\nnamespace App\\View\\Components;\nclass Badge extends \\Illuminate\\View\\Component {{ {body} }}"
        )
        project.write("app/View/Components/Badge.php", code)

    def deploy():
        """The id that @once got, which is new with each compilation."""
        project.commit()
        project.run("deploy", "--skip-rehearsal").expect(0)  # It would name the class that cannot load.
        views = f"{CURRENT}/bootstrap/cache/views"
        once = server.run(f"grep -o 'hasRenderedOnce([^)]*)' $(grep -l /once.blade.php {views}/*)").stdout
        server.run(
            f"""set -e; rm -rf /tmp/views; cp -a {views} /tmp/views; php {CURRENT}/artisan view:cache
            diff -r -I RenderedOnce /tmp/views {views} >&2""",
            user="deploy",
        )
        return once

    project.configure({"workers": {"mode": "none"}})
    faults.on_boot(project, r"app('blade.compiler')->directive('release', fn () => basename(base_path()));")
    view("once", "@once {{ $a }} @endonce")
    view("release", "@release")
    view("badged", '<x-badge tone="red" />')
    view("components/badge", "")
    view("edited", "before")
    view("retired", "{{-- <x-old-card /> --}}")
    cannot_load = r"<?php namespace App\View\Components; class OldCard extends \Illuminate\View\Component {}"
    project.write("app/View/Components/OldCard.php", cannot_load)
    first = deploy()

    view("edited", "after")
    badge("")
    assert deploy() == first
    badge("public $tone")
    assert deploy() == first

    faults.on_boot(project, r"app('blade.compiler')->withoutDoubleEncoding();")
    assert deploy() != first

    for path in "app/View/Components/Badge.php", "resources/views/components/badge.blade.php":
        (project.path / path).unlink()
    project.commit()
    assert "Unable to locate a class or view for component [badge]" in project.run("deploy").expect(1).output

    view("badged", "")
    faults.on_boot(project, r"app('blade.compiler')->precompiler(fn ($text) => $text.basename(base_path()));")
    deploy()
    project.change()
    deploy()


@pytest.mark.parametrize(("event", "is_taken_up"), [("post-autoload-dump", True), ("post-package-install", False)])
def test_a_first_deploy_unpacks_the_packages_during_the_local_build(app, server, project, tmp_path, event, is_taken_up):
    def archive(name, files, **fields):
        with zipfile.ZipFile(server.container.www / f"{name}.zip", "w") as file:
            for path, text in files.items():
                file.writestr(path, text)
        dist = {"type": "zip", "url": f"/var/www/{name}.zip"}
        entry = {"name": f"acme/{name}", "version": "1.0.0", "type": "library", "dist": dist, **fields}
        app.edit("composer.lock", lambda lock: lock["packages"].append(entry))

    fields = {"require": {"composer-plugin-api": "^2.0"}, "extra": {"class": "Acme\\Plugin"}}
    plugin = {"Plugin.php": PLUGIN % (event, INVENTORY)}
    archive("plugin", plugin, type="composer-plugin", autoload={"classmap": ["Plugin.php"]}, **fields)
    archive("tool", {"tool": "#!/bin/sh"}, bin=["tool"])
    app.edit("composer.json", lambda settings: settings["config"].update({"allow-plugins": {"acme/*": True}}))
    ahead = f"{server.container.www}/app/.deployer/trees/*.ahead"
    wait = f"until stat -c %i {ahead}/vendor/acme/tool/tool > {tmp_path}/inode; do sleep 0.05; done"
    project.configure({"build": {"local": [wait], "timeout": 60}})

    assert app.deploy() == ["install", "install"]
    inode = server.run(f"stat -c %i {CURRENT}/vendor/acme/tool/tool").stdout
    assert (inode == (tmp_path / "inode").read_text()) == is_taken_up
    app.require_as_from_scratch()
    server.wait_until_quiet()
    assert not glob.glob(ahead)

    project.configure({"build": {"local": ["true"]}})
    project.change()
    assert "install" not in app.deploy()
