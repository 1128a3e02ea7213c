"""`invoke artisan migrate --force`: the words reach artisan as they were typed, and our own flags still work."""

import random
import shlex
import sys

import pytest
from invoke.collection import Collection
from invoke.context import Context
from invoke.program import Program
from invoke.tasks import task

from deployer import cli, tasks
from deployer.tasks import executing


@pytest.fixture
def invoke(monkeypatch):
    """Gives the exit code and what ran: the user's task, or artisan's words and those of our flags that were set."""
    ran = []

    def note(call, everywhere, request):
        ran.append(
            (request.words, {flag: value for flag, value in (call.flags | {"all": everywhere}).items() if value})
        )

    monkeypatch.setattr(executing, "_execute", note)
    monkeypatch.setattr("deployer.tasks.command.Call.require_confirmation", lambda call: None)
    monkeypatch.setattr(cli.atexit, "register", id)
    namespace = Collection(tasks.artisan, tasks.down)
    namespace.add_task(task(lambda context: ran.append(f"mine{', dry' * context.config.run.dry}"), name="mine"))
    namespace.add_task(tasks.artisan, name="art")
    namespace.add_collection(Collection("site", tasks.artisan))

    def invoke(*words, main=lambda: Program(namespace=namespace).run()):
        ran.clear()
        monkeypatch.setattr(sys, "argv", ["invoke", *words])
        try:
            return main() or 0, ran
        except SystemExit as exit:
            return exit.code or 0, ran

    return invoke


@pytest.mark.parametrize(
    ("line", "words", "flags"),
    [
        ("artisan migrate --force", "migrate --force", {}),
        ("artisan 'migrate --force'", "migrate --force", {}),
        ("artisan 'migrate --force' --seed --all", "migrate --force --seed", {"all": True}),
        ("artisan help down", "help down", {}),
        ("artisan help mine artisan", "help mine artisan", {}),
        ("artisan --stage up help --json down --only=a", "help down", {"stage": "up", "json": True, "only": "a"}),
        ("artisan --line=help down", "help down", {}),
        ("artisan --version", "--version", {}),
        ("artisan x -vvv -f -e --queue=a=b --tries 3 --to= '' -", "x -vvv -f -e --queue=a=b --tries 3 --to= '' -", {}),
        ("""artisan tinker --execute='echo "a b";' 'A\\B'""", """tinker '--execute=echo "a b";' 'A\\B'""", {}),
        ("artisan 'db:seed --class=A\\B'", "db:seed '--class=A\\B'", {}),
        ("artisan route:list --all -- --json --dry -- x", "route:list --json --dry -- x", {"all": True}),
        ("artisan --json -- about --only=cache", "about --only=cache", {"json": True}),
        ("site.artisan help site.artisan", "help site.artisan", {}),
        ("art --all help down", "help down", {"all": True}),
    ],
)
def test_the_words_arrive_as_typed(invoke, line, words, flags):
    assert invoke(*shlex.split(line)) == (0, [(shlex.split(words), flags)])
    if line.startswith("artisan"):
        assert invoke(*shlex.split(line), main=cli.main) == (0, [(shlex.split(words), flags)])


@pytest.mark.parametrize(
    ("line", "code", "ran"),
    [
        ("mine artisan migrate --force", 0, ["mine", (["migrate", "--force"], {})]),
        ("mine artisan migrate --force --dry --stage x", 0, ["mine, dry"]),
        ("--dry mine artisan migrate --force", 0, ["mine, dry"]),
        ("mine artisan migrate --dry --force", 1, []),
        ("mine artisan --dry down", 1, []),
        ("mine artisan migrate --help", 0, []),
        ("mine artisan --dry", 1, []),
        ("mine artisan mine", 0, ["mine", (["mine"], {})]),
        ("artisan --help", 0, []),
        ("artisan about --json=no", 1, []),
        ("artisan", 1, []),
        ("artisan '' migrate", 1, []),
    ],
)
def test_invokes_own_flags_hold_for_the_whole_line(invoke, line, code, ran):
    assert invoke(*shlex.split(line)) == (code, ran)


def test_no_word_after_artisan_ever_runs_a_task(invoke):
    chance = random.Random(3)
    pieces = ["mine", "down", "artisan", "art", "--force", "-xy", "--a=mine", "--stage", "--all", "--dry", "--", "-"]
    pieces += ["--line", "--stage=x", "--x=--stage", "--x=-y=z", "-R", ""]
    for _ in range(200):
        _, ran = invoke(chance.choice(["artisan", "art"]), *chance.choices(pieces, k=chance.randint(1, 5)))
        assert len(ran) <= 1 and all(isinstance(each, tuple) for each in ran), sys.argv


def test_the_users_own_task_can_call_it_with_text(invoke):
    assert invoke(main=lambda: tasks.artisan(Context(), "migrate --force")) == (0, [(["migrate", "--force"], {})])
