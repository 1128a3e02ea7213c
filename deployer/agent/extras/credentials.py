"""A deploy that was given private Composer credentials."""

from __future__ import annotations

from typing import Any, Sequence

from .. import sequence
from ..context import Context
from ..wire import Message


def deploy(context: Context, secrets: Sequence[str], **options: Any) -> Message:
    context.secrets.extend(secrets)
    return sequence.deploy(context, **options)
