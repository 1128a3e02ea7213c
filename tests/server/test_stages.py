from lab import SITE


def test_a_promotion_a_branch_and_a_hotfix(servers, project):
    staging, production = servers(2)
    stages = {"staging": {"hosts": ["web1"]}, "production": {"hosts": ["web2"], "branch": "stable"}}
    project.configure({"hosts": None, "workers": {"mode": "none"}, "stages": stages})
    production.set_env(APP_ENV="only-in-production")
    promote = ["--stage", "production", "--from-stage", "staging"]
    assert "Nothing is live on staging" in project.run("deploy", *promote).expect(1).output

    tried = project.git("rev-parse", "HEAD")
    project.run("deploy", "--stage", "staging").expect(0)
    project.change()
    assert project.run("deploy", *promote, "--json").expect(0).json["commit"] == tried
    assert (staging.get().version, production.get().version) == ("v1", "v1")
    assert "only-in-production" in production.read(f"{SITE}/current/bootstrap/cache/config.php")

    project.git("checkout", "--quiet", "-b", "stable", tried)
    project.write("public/hotfix.txt", "mended")
    project.commit("Stop the bleeding")
    project.git("checkout", "--quiet", "main")
    assert "the branch stable" in project.run("deploy", "--stage", "production").expect(0).output
    assert (production.get().version, production.get("/hotfix.txt").status) == ("v1", 200)

    project.change()
    project.run("deploy", "--stage", "staging").expect(0)
    releases = production.releases()
    for task in "plan", "deploy":
        said = project.run(task, *promote).expect(1).output
        assert "would remove what is live from 1 commit" in said and "Stop the bleeding (Lab)" in said
    assert (production.releases(), production.get("/hotfix.txt").status) == (releases, 200)
    project.run("plan", "--stage", "production", "--ref", "main").expect(0)
    project.run("plan", *promote, "--allow-older").expect(0)

    # What `git clone --depth 1` leaves.
    project.write(".git/shallow", project.git("rev-parse", "HEAD") + "\n")
    assert "this clone is shallow" in project.run("plan", *promote).expect(0).output
    (project.path / ".git/shallow").unlink()

    project.git("cherry-pick", "stable")
    project.git("branch", "--force", "stable")
    project.run("deploy", "--stage", "production").expect(0)
    assert (production.get().version, production.get("/hotfix.txt").status) == ("v3", 200)
