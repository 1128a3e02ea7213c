"""Moving a directory out of a release."""

import pytest

from deployer.agent.site import moving


@pytest.mark.parametrize("is_merged", [False, True])
def test_links_inside_it_still_lead_where_they_did(tmp_path, is_merged):
    storage, home = tmp_path / "releases/1/storage", tmp_path / "shared/storage"
    for file in storage / "app/own/a", tmp_path / "shared/uploads/a", *[home / "other/a"] * is_merged:
        file.parent.mkdir(parents=True)
        file.write_text(file.parent.name)
    (storage / "app/uploads").symlink_to("../../../../shared/uploads")
    (storage / "app/near").symlink_to("own")
    moving.move_out(str(storage), str(home), lambda _: False)
    assert [(home / f"app/{name}/a").read_text() for name in ("uploads", "near")] == ["uploads", "own"]
