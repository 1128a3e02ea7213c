import pytest

from deployer.agent.release.gate import adds_classes

MAP = "vendor/composer/autoload_classmap.php"
OLD = {"app/Jobs/Old.php": ""}


@pytest.mark.parametrize(
    ("live", "new", "expected"),
    [
        (OLD, OLD, False),
        (OLD, OLD | {"database/migrations/2025_add.php": "", "resources/views/new.blade.php": ""}, False),
        (OLD, OLD | {"app/Jobs/New.php": ""}, True),
        (OLD | {MAP: "    'A' => $x"}, OLD | {MAP: "    'A' => $x", "app/Jobs/New.php": ""}, True),
        ({MAP: "    'A' => $x"}, {MAP: "    'A' => $x,\n    'Package\\\\Job' => $y"}, True),
        ({MAP: "    'A' => $x,\n    'B' => $y"}, {MAP: "    'A' => $x"}, False),
    ],
)
def test_new_classes_are_seen_with_or_without_a_class_map(tmp_path, live, new, expected):
    for name, files in {"live": live, "new": new}.items():
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
    assert adds_classes(str(tmp_path / "live"), str(tmp_path / "new"), new) is expected
