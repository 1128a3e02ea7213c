"""`artisan optimize`: what packages add to it, and a hook that runs it. And what Inertia's SSR server needs."""

from lab import CURRENT, faults

CONFIG = f"{CURRENT}/bootstrap/cache/config.php"
OPTIMIZE = "$PHP artisan optimize:clear; $PHP artisan optimize"


def test_a_hook_that_optimizes_leaves_the_proof_and_the_secrets_whole(live, project):
    project.configure({"workers": {"mode": "none"}})
    mode = live.infra.file(CONFIG).mode
    live.run("echo opcache.validate_timestamps=0 >$(echo /etc/php/*/fpm)/conf.d/99-test.ini; systemctl restart php-fpm")
    for moment in "build", "switch":
        project.configure({"hooks": [{"after": moment, "run": OPTIMIZE}]})
        report = project.run("deploy", "--json").expect(0).json
        assert report["hosts"][0]["health"]["evidence"] == "the release named itself"
        assert live.infra.file(CONFIG).mode == mode
    project.run("verify").expect(0)


def test_an_ssr_bundle_that_lacks_its_packages_is_refused_before_the_switch(server, project, go_live):
    """The server is a stand-in, which only waits."""
    faults.on_boot(project, r"\Illuminate\Support\Facades\Artisan::command('inertia:start-ssr', fn () => sleep(600));")
    faults.on_boot(
        project, r"\Illuminate\Support\Facades\Artisan::command('inertia:stop-ssr', fn () => throw new \Error);"
    )
    project.write("bootstrap/ssr/ssr.js", 'import { createServer } from "http";\n')
    project.commit()
    project.configure({"workers": {"mode": "none"}})
    before = go_live().current()
    server.systemd("ssr", count=1, kind="plain", command=f"/usr/bin/php {CURRENT}/artisan inertia:start-ssr")

    project.write("bootstrap/ssr/ssr.js", 'import createServer from "@inertiajs/vue3/server";\n')
    project.commit()
    said = " ".join(project.run("deploy").expect(1).output.split())
    assert "imports @inertiajs/vue3" in said
    assert "noExternal" in said
    assert server.current() == before

    project.configure({"hooks": [{"after": "build", "run": "mkdir -p node_modules/@inertiajs/vue3"}]})
    project.run("deploy").expect(0)
