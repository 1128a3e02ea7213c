"""Where the stand-in's statement goes. tests/server/test_files.py runs it."""

import pytest

from deployer.agent.release.tree import stand_in_cache


@pytest.mark.parametrize(
    ("opening", "rest"),
    [
        ("<?php", "\n\nuse A;\nreturn $app;"),
        ("<?php", " // declare(nothing);\n$app = 1; /* */ declare(ticks=1);"),
        ("<?php\n/** A * licence */\n\ndeclare(strict_types=1);", "\nreturn $app;"),
        ("<?php declare (strict_types = 1);\n# Ours\nnamespace App\\Boot;", "\nreturn $app;"),
    ],
)
def test_it_follows_what_php_wants_first_and_leaves_no_trace(tmp_path, write, snapshot, opening, rest):
    bootstrap = write(tmp_path, {"bootstrap/app.php": opening + rest}) / "bootstrap/app.php"
    before = snapshot(tmp_path)
    with pytest.raises(RuntimeError), stand_in_cache.in_place(str(tmp_path)):
        during = bootstrap.read_text()
        raise RuntimeError("A script fails.")
    assert during.startswith(f"{opening} if (") and during.endswith(rest)
    assert during.count("\n") == (opening + rest).count("\n")
    assert snapshot(tmp_path) == before


def test_a_scripts_own_change_stays(tmp_path, write):
    bootstrap = write(tmp_path, {"bootstrap/app.php": "<?php return $a;"}) / "bootstrap/app.php"
    with stand_in_cache.in_place(str(tmp_path)):
        bootstrap.write_text(bootstrap.read_text().replace("$a;", "$b;"))
    assert bootstrap.read_text() == "<?php return $b;"
