"""The settings as TOML, as a JSON Schema and as a reference page. `python -m deployer.config.reference` writes both."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deployer.config.models import Config
from deployer.config.section import tables
from deployer.protocol.hiding import MASK, URL_LOGIN

Json = dict[str, Any]
SCHEMA_FILE, PAGE_FILE = "deploy.schema.json", "docs/reference/configuration.md"
_MARKER = "<!-- Generated from here on by `python -m deployer.config.reference`. -->\n"
_MOST_CHOICES = 12
_TYPE_NAMES = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "table"}


def resolved(config: Config) -> Json:
    """Without its secrets."""
    settings: Json = _without_passwords(json.loads(json.dumps(config, default=vars)))
    if config.health.url:
        # Whatever names a user may be a token, and so may any value in the query.
        url = re.sub(r"(?s)^(\w+://(?:[^/:@]*:(?!\d+[/?#]))|\w+://(?=[^/]*@)).*@", rf"\1{MASK}@", config.health.url)
        settings["health"]["url"] = re.sub(r"([?&][^=&]*=)[^&]+", rf"\1{MASK}", url)
    for hook, shown in zip(config.notify, settings["notify"], strict=True):
        shown["url"] = hook.url and MASK
    return settings


def _without_passwords(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_passwords(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_passwords(item) for item in value]
    return URL_LOGIN.sub(rf"\1{MASK}", value) if isinstance(value, str) else value


def toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_toml(settings: Mapping[str, object], prefix: str = "") -> str:
    """TOML has no null, so what is left to be detected becomes a comment."""
    lines, inner = [], []
    for key, value in settings.items():
        name = prefix + key
        if isinstance(value, dict):
            inner.append(f"\n[{name}]\n{as_toml(value, f'{name}.')}")
        elif isinstance(value, list) and value and isinstance(value[0], dict) and key != "hosts":
            inner += [f"\n[[{name}]]\n{as_toml(item, f'{name}.')}" for item in value]
        else:
            lines.append(f"# {key} is not set" if value is None else f"{key} = {toml_value(value)}")
    return "\n".join(lines + inner)


def schema() -> Json:
    whole = _for_toml(Config.model_json_schema())
    stage = {"type": "object", "additionalProperties": False, "properties": dict(whole["properties"])}
    whole["$defs"]["Stage"] = stage
    whole["properties"]["stages"] = {
        "type": "object",
        "description": "Chosen with --stage. Each overrides any other setting.",
        "additionalProperties": {"$ref": "#/$defs/Stage"},
    }
    # With stages, `path` and `hosts` may be left to them.
    whole["anyOf"] = [{"required": whole.pop("required")}, {"required": ["stages"]}]
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "deploy.toml", **whole}


def _for_toml(node: Any) -> Any:
    """Without the nulls that TOML cannot write, and the titles that only repeat the keys."""
    if isinstance(node, list):
        return [_for_toml(item) for item in node if item != {"type": "null"}]
    if not isinstance(node, dict):
        return node
    kept = {
        key: _for_toml(value)
        for key, value in node.items()
        if value is not None and not (key == "title" and isinstance(value, str))
    }
    return kept.pop("anyOf")[0] | kept if len(kept.get("anyOf", ())) == 1 else kept


def _type_of(node: Json) -> str:
    if len(node.get("enum", ())) > _MOST_CHOICES:
        return "text"
    if "enum" in node or "const" in node:
        return ", ".join(f"`{toml_value(choice)}`" for choice in node.get("enum") or [node["const"]])
    if "anyOf" in node:
        return " or ".join(dict.fromkeys(map(_type_of, node["anyOf"])))
    if node.get("type") == "array":
        return f"list of {_type_of(node['items'])}"
    kind: str = node.get("type", "object")
    return _TYPE_NAMES.get(kind, kind)


def page(current: str) -> str:
    """The page's own introduction, and a table for each model."""
    lines = [current.partition(_MARKER)[0] + _MARKER.rstrip()]
    for name, is_list, model in tables(Config):
        title = (f"`[[{name}]]`" if is_list else f"`[{name}]`") if name else "The top level"
        lines += ["", f"## {title}", "", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        described = _for_toml(model.model_json_schema())
        for key, node in described["properties"].items():
            if "$ref" not in node:
                default = f"`{toml_value(node['default'])}`" if "default" in node else ""
                default = "required" if key in described.get("required", ()) else default
                lines.append(f"| `{key}` | {_type_of(node)} | {default} | {node.get('description', '')} |")
    return "\n".join([*lines, ""])


def generated(root: Path) -> dict[Path, str]:
    page_file = root / PAGE_FILE
    return {root / SCHEMA_FILE: json.dumps(schema(), indent=2) + "\n", page_file: page(page_file.read_text("utf-8"))}


if __name__ == "__main__":
    for file, text in generated(Path.cwd()).items():
        file.write_text(text, "utf-8")
