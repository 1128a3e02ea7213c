"""Horizon in a project: the app's own if it has one (see LAB_APP), and otherwise the lab's stand-in."""

import json
import shutil
from pathlib import Path
from typing import Any

STAND_IN = Path(__file__).parent / "horizon_stand_in"
SUPERVISOR = {"connection": "redis", "queue": ["default"], "balance": "simple", "sleep": 1, "tries": 1, "timeout": 60}
DEFAULTS = {
    "use": "default",
    "fast_termination": False,
    "defaults": {"supervisor-1": SUPERVISOR | {"maxProcesses": 2}},
    "environments": {"production": {"supervisor-1": {}}},
}
CONFIG = r"""<?php

use Illuminate\Support\Str;

return json_decode(file_get_contents(__DIR__.'/horizon.json'), true) + [
    'prefix' => env('HORIZON_PREFIX', Str::slug(env('APP_NAME', 'laravel'), '_').'_horizon:'),
];
"""


def install(app: Path, config: dict[str, Any]) -> None:
    provider = r"Laravel\Horizon\HorizonServiceProvider"
    if not any(r"Laravel\\Horizon" in (app / name).read_text() for name in ("composer.json", "composer.lock")):
        provider = r"App\HorizonStandIn\Provider"
        shutil.copytree(STAND_IN, app / "app/HorizonStandIn", dirs_exist_ok=True)
    providers = app / "bootstrap/providers.php"
    if provider not in providers.read_text():
        providers.write_text(providers.read_text().replace("];", f"    {provider}::class,\n];"))
    (app / "config/horizon.php").write_text(CONFIG)
    (app / "config/horizon.json").write_text(json.dumps(config, indent=4) + "\n")
