"""A repository that is more than one plain app. tests/unit/release has each case on its own."""

import shutil

from lab import CURRENT


def test_an_app_in_a_subdirectory_with_a_submodule_and_an_lfs_pointer(server, project):
    project.configure({"workers": {"mode": "none"}})
    module, top = project.path.parent / "module", project.path.parent / "repository"
    module.mkdir()
    (module / "shop.txt").write_text("pinned")
    for arguments in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Start"]:
        project.git("-C", str(module), *arguments)
    top.mkdir()
    shutil.move(project.path / ".git", top)
    (top / "README.md").write_text("Not part of the app")
    project.path = project.path.rename(top / "shop")
    project.write("ssh_config", project.read("ssh_config").replace(str(top.parent / "project"), str(project.path)))
    project.write(".gitignore", project.read(".gitignore") + "/deploy.toml\n/ssh_config\n/known_hosts\n/id_ed25519\n")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(module), "public/module")
    project.write(".gitattributes", "notes.txt export-ignore\n")
    project.write("notes.txt", "")
    project.write("public/logo.png", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 7\n")
    project.commit()
    said = project.run("deploy").expect(1).stdout
    assert "LFS pointers" in said
    assert "public/logo.png" in said
    assert server.releases() == []

    project.write("public/logo.png", "picture")
    project.commit()
    project.write("public/module/shop.txt", "newer")
    project.git("-C", "public/module", "commit", "--quiet", "--all", "--message=Move on")
    assert "notes.txt" in project.run("deploy").expect(0).stdout
    assert (server.get("/module/shop.txt").text, server.get("/").status) == ("pinned", 200)
    assert not {"notes.txt", "README.md"} & set(server.run(f"ls {CURRENT}/").stdout.split())
