import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from deployer.config import reference
from deployer.config.load import Project, load, validate

ROOT = Path(__file__).parents[3]
SCHEMA = jsonschema.Draft7Validator(reference.schema())
BASE = {"path": "/srv/app", "hosts": ["web1"]}


def test_the_page_and_the_schema_are_up_to_date():
    for file, text in reference.generated(ROOT).items():
        assert file.read_text() == text, "Run `python -m deployer.config.reference`."
    jsonschema.Draft7Validator.check_schema(json.loads((ROOT / reference.SCHEMA_FILE).read_text()))


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/*/deploy.toml")), ids=lambda file: file.parent.name)
def test_each_example_loads_fits_the_schema_and_prints_back_the_same(file):
    written = tomllib.loads(file.read_text())
    SCHEMA.validate(written)
    for stage in written.get("stages", [None]):
        config = load(file, stage).config
        assert validate("printed", tomllib.loads(reference.as_toml(reference.resolved(config)))) == config


@pytest.mark.parametrize(
    "page", ["reference/sources", "reference/configuration", "reference/hooks", "guide/fleets", "guide/queues"]
)
def test_the_settings_in_the_docs_are_valid(page):
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        SCHEMA.validate(BASE | tomllib.loads(block))


@pytest.mark.parametrize(
    "settings",
    [
        {"path": "/srv/app"},
        BASE | {"kept": 3},
        BASE | {"keep": 1},
        BASE | {"stages": {"a": {"migrate": {"when": "x"}}}},
    ],
)
def test_the_schema_refuses_mistakes(settings):
    assert not SCHEMA.is_valid(settings)


def test_a_webhook_is_neither_printed_nor_sent_to_the_servers():
    config = validate("test", BASE | {"notify": [{"url": "https://example.com/hunter2"}]})
    assert "hunter2" not in reference.as_toml(reference.resolved(config)) + Project(
        Path(), config
    ).for_servers() + repr(config)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@example.com/up", "https://me:[hidden]@example.com/up"),
        ("https://me:p@s s/w?rd@example.com:8443/up", "https://me:[hidden]@example.com:8443/up"),
        ("https://t0ken@example.com/up", "https://[hidden]@example.com/up"),
        ("/up?t=t0ken&u=2", "/up?t=[hidden]&u=[hidden]"),
        ("https://example.com:8443/@me", "https://example.com:8443/@me"),
    ],
)
def test_the_settings_are_shown_without_the_passwords_in_their_urls(url, shown):
    hook = {"after": "build", "run": "curl https://me:pw@example.com/a b@c"}
    config = validate("deploy.toml", {**BASE, "health": {"url": url}, "hooks": [hook]})
    settings = reference.resolved(config)
    assert settings["health"]["url"] == shown
    assert settings["hooks"][0]["run"] == "curl https://me:[hidden]@example.com/a b@c"
