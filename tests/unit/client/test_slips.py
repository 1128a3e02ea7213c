"""Slips on the command line: an empty flag, and a word that was meant to be inside the quotes."""

import inspect
import json
import sys

import pytest
from invoke.collection import Collection
from invoke.program import Program
from invoke.tasks import task

import deployer
from deployer import cli, tasks
from deployer.tasks.command import Call

TASKS = Collection.from_module(tasks).tasks
BLANKS = ["", " \t", ",", " , "]


@pytest.fixture
def invoke(monkeypatch, capsys, tmp_path):
    """Runs a command line. Gives its exit code, the tasks that got as far as acting, and its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    ran = []

    def stop(call):
        ran.append(call.name)
        raise deployer.Failure("It would have acted.")

    monkeypatch.setattr(Call, "project", property(stop))
    monkeypatch.setattr(cli.atexit, "register", id)
    namespace = Collection.from_module(tasks)
    namespace.add_task(task(lambda context: ran.append("mine"), name="mine"))
    namespace.add_task(tasks.run, name="sh")
    namespace.add_collection(Collection.from_module(tasks), name="site")

    def invoke(*words, main=lambda: Program(namespace=namespace).run()):
        ran.clear()
        monkeypatch.setattr(sys, "argv", ["invoke", *words])
        try:
            code = main() or 0
        except SystemExit as exit:
            code = exit.code
        return code, list(ran), capsys.readouterr()

    return invoke


@pytest.mark.parametrize("name", sorted(TASKS))
def test_no_flag_of_any_task_may_be_empty(invoke, name):
    alone = Collection(TASKS[name])
    arguments = [argument for argument in TASKS[name].get_arguments() if argument.takes_value]
    assert len(arguments) >= 3
    for index, argument in enumerate(arguments):
        others = [f"--{other.names[0]}=x" for other in arguments if other.positional and other is not argument]
        flag, blank = f"--{argument.names[0]}", BLANKS[index % len(BLANKS)]
        given = [flag, blank] if index % 2 else [f"{flag}={blank}"]
        code, ran, output = invoke(name, *others, *given, "--json", main=Program(namespace=alone).run)
        assert (code, ran) == (1, [])
        assert f"{flag} cannot be empty" in json.loads(output.out)["problems"][0]["message"]


@pytest.mark.parametrize("name", ["deploy", "rollback", "verify", "status"])
def test_no_argument_of_the_api_may_be_empty(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function = getattr(deployer, name)
    texts = [each.name for each in inspect.signature(function).parameters.values() if "str" in str(each.annotation)]
    assert len(texts) >= 3
    for argument, blank in [*((text, blank) for text in texts for blank in BLANKS), ("only", [""]), ("only", [])]:
        with pytest.raises(deployer.Failure, match=f"`{argument}` cannot be empty"):
            function(**{argument: blank})
    with pytest.raises(deployer.Failure, match=r"There is no deploy\.toml"):
        function(only=["web1"], stage=None)


@pytest.mark.parametrize(
    "line",
    [
        "run help down",
        "run down down",
        "run --stage production help --json down",
        "run --script=help down",
        "run help mine",
        "run help run down",
        "run migrate -- --pretend",
        "run --dry down",
        "mine run help down",
        "site.run help site.down",
        "sh help down",
        "run echo deploy",
        "run make -p",
        "lock before rollback",
        "forget 7 flush-failed --yes",
        "release-lock key up",
        "retry --error server down",
    ],
)
def test_a_stray_word_is_refused_before_any_task_runs(invoke, line):
    code, ran, output = invoke(*line.split())
    assert (code, ran) == (1, [])
    assert "in quotes" in output.err


def test_the_deployer_script_refuses_a_stray_word_too(invoke):
    assert invoke("run", "help", "down", main=cli.main)[:2] == (1, [])
    assert invoke("run", "help down", main=cli.main)[1] == ["run"]


@pytest.mark.parametrize("flag", ["--help", "--dry"])
def test_a_flag_is_not_taken_for_the_reason_of_a_freeze(invoke, flag):
    code, ran, output = invoke("lock", flag)
    assert (code, ran) == (1, []) and f"invoke {flag} lock" in output.err


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["artisan", "help down"], ["artisan"]),
        (["artisan", "down", "--all", "--only", "up", "--stage=down"], ["artisan"]),
        (["artisan", "--version"], ["artisan"]),
        (["run", "run"], ["run"]),
        (["lock", "--stage", "lock", "lock"], ["lock"]),
        (["mine", "site.lock", "mine"], ["mine", "lock"]),
        (["sh", "help down"], ["run"]),
        (["mine", "deploy", "verify"], ["mine", "deploy"]),
        (["lock", "why", "--dry"], []),
        (["lock", "why", "--help"], []),
        (["--help", "lock"], []),
    ],
)
def test_quoted_words_flags_and_earlier_tasks_still_work(invoke, words, expected):
    code, ran, output = invoke(*words)
    assert (code, ran) == (1 if expected else 0, expected)
    assert ("It would have acted" in output.err) == bool(expected)
