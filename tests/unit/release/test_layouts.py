"""Where `current` may lead."""

import pytest

from deployer.agent.site.other_tools import require_release_layout
from deployer.agent.site.paths import Site
from deployer.protocol.failure import Failure


def lay_out(root, write, target, files):
    write(root, dict.fromkeys(["site/releases/1/artisan", "site/shared/.env", "other/artisan", *files], ""))
    (root / "site/.deployer").mkdir()
    (root / "site/current").symlink_to(target)
    return Site(str(root / "site"))


@pytest.mark.parametrize("target", ["blue", "../blue", "../old/releases/blue"])
def test_a_release_elsewhere_is_known_after_the_switch_and_its_neighbours_are_not_releases(tmp_path, write, target):
    blue = (tmp_path / "site" / target).resolve()
    site = lay_out(tmp_path, write, target, [blue / "artisan"])
    require_release_layout(site)
    site.switch("1")
    for each in site, Site(site.root):
        assert (each.names(), each.release("blue")) == (["1", "blue"], str(blue))
        paths = blue / "artisan", tmp_path / "site/shared/.env", tmp_path / "other/artisan"
        assert [each.release_of(str(path)) for path in paths] == ["blue", None, None]


@pytest.mark.parametrize(
    ("target", "file", "cause"),
    [
        ("blue/public", "site/blue/public/index.php", "no artisan"),
        ("..", "artisan", "holds the site's own directory"),
        ("releases/2/app", "site/releases/2/app/artisan", "part of a release"),
        ("../1", "1/artisan", "same name"),
    ],
)
def test_what_cannot_be_a_release_is_refused_with_the_cause(tmp_path, write, target, file, cause):
    with pytest.raises(Failure, match=cause):
        require_release_layout(lay_out(tmp_path, write, target, [file]))
