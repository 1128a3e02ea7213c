"""Whatever was skipped, a release's vendor/ is what real Composer makes from nothing."""

import json

import pytest

from lab import CURRENT

pytestmark = [pytest.mark.stock, pytest.mark.usefixtures("no_workers")]
SCRATCH = "/var/www/app/scratch"
PROVIDER = r"""<?php
namespace Shop;

class %s extends \Illuminate\Support\ServiceProvider
{
    public function boot()
    {
        $this->app['router']->get('/shop', fn () => static::class);
    }
}
"""


def deploy(server, project):
    """Deploy the working tree, and return how often Composer ran."""
    project.commit()
    server.run(": >/var/lib/lab/composer-runs; chmod 666 /var/lib/lab/composer-runs")
    project.run("deploy").expect(0)
    return len(server.read("/var/lib/lab/composer-runs").splitlines())


def count_composer_runs(server):
    count = "file_put_contents('/var/lib/lab/composer-runs', \"run\\n\", FILE_APPEND);"
    server.write("/usr/bin/composer", server.read("/usr/bin/composer").replace("<?php", f"<?php {count}", 1), 0o755)


def assert_as_from_scratch(server, project):
    # The Composer of that image names its classes at random.
    random_names = "-I 'Composer[A-Za-z]*Init'" if project.laravel == 8 else ""
    project.git("archive", f"--output={server.container.www}/source.tar", "HEAD")
    server.run(
        f"""set -e; rm -rf {SCRATCH}; mkdir -p {SCRATCH}/release; cd {SCRATCH}/release; tar xf /var/www/source.tar
        composer install --no-dev --optimize-autoloader --no-interaction --no-scripts --quiet
        diff -r --no-dereference {random_names} vendor {CURRENT}/vendor >&2""",
        user="deploy",
    )


def edit_json(project, name, change):
    document = json.loads(project.read(name))
    change(document)
    project.write(name, json.dumps(document))


def test_the_autoloader_follows_a_class_that_moves(server, project):
    count_composer_runs(server)
    project.write("app/Old/Thing.php", "<?php namespace App\\Old; class Thing {}")
    assert deploy(server, project) == 1

    version = project.change()
    assert deploy(server, project) == 0
    assert server.get().version == version

    (project.path / "app/Old/Thing.php").unlink()
    project.write("app/Moved/Thing.php", "<?php namespace App\\Moved; class Thing {}")
    assert deploy(server, project) == 1  # On one line, it is of no usual shape.
    class_map = server.read(f"{CURRENT}/vendor/composer/autoload_classmap.php")
    assert "/app/Moved/Thing.php" in class_map
    assert "/app/Old/" not in class_map
    assert_as_from_scratch(server, project)


def test_a_local_package_is_discovered_after_its_provider_is_renamed(server, project):
    def lock_package(provider, symlink):
        package = {
            "name": "app/shop",
            "version": "1.0.0",
            "dist": {"type": "path", "url": "packages/shop", "reference": "0"},
            "type": "library",
            "bin": [provider],
            "autoload": {"psr-4": {"Shop\\": "src/"}},
            "extra": {"laravel": {"providers": [f"Shop\\{provider}"]}},
            "transport-options": {"symlink": symlink, "relative": True},
        }
        project.write(f"packages/shop/src/{provider}.php", PROVIDER % provider)
        project.write(f"packages/shop/{provider}", "#!/bin/sh\n")
        (project.path / "packages/shop" / provider).chmod(0o755)
        project.write("packages/shop/composer.json", json.dumps({"name": "app/shop"}))
        edit_json(project, "composer.lock", lambda lock: lock.update(packages=[package, lock["packages"][-1]]))

    count_composer_runs(server)
    edit_json(project, "composer.json", lambda settings: settings["require"].update({"app/shop": "*"}))
    lock_package("First", symlink=True)
    deploy(server, project)
    assert server.get("/shop").text == "Shop\\First"

    project.replace("packages/shop/src/First.php", "static::class", "'linked'")
    assert deploy(server, project) == 0
    assert server.get("/shop").text == "linked"

    (project.path / "packages/shop/src/First.php").unlink()
    lock_package("Second", symlink=False)
    deploy(server, project)
    assert server.get("/shop").text == "Shop\\Second"
    assert_as_from_scratch(server, project)

    project.replace("packages/shop/src/Second.php", "static::class", "'copied'")
    deploy(server, project)
    assert server.get("/shop").text == "copied"
    assert_as_from_scratch(server, project)


def test_a_script_publishes_into_every_release_until_it_is_removed(server, project):
    def publish(settings):
        settings["scripts"]["post-autoload-dump"].append("basename $(pwd -P) > public/published.txt")
        settings["scripts"]["post-autoload-dump"].append("@php artisan view:clear")

    shared_view = f"{server.path}/shared/storage/framework/views/of-the-live-release.php"
    server.run(f"mkdir -p $(dirname {shared_view}); touch {shared_view}", user="deploy")
    project.configure({"hooks": [{"after": "upload", "run": "test ! -d vendor || php artisan view:clear"}]})
    original = project.read("composer.json")
    edit_json(project, "composer.json", publish)
    for _ in range(2):
        project.change()
        project.run("deploy").expect(0)
        assert server.get("/published.txt").text.strip() == server.current()
        assert server.exists(shared_view)

    project.write("composer.json", original)
    project.commit()
    project.run("deploy").expect(0)
    assert not server.infra.file(f"{CURRENT}/public/published.txt").exists
