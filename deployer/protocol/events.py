"""What a task shows while it runs."""

from __future__ import annotations

from dataclasses import dataclass

from .failure import Problem


class Event:
    pass


@dataclass
class StepBegan(Event):
    step: str


@dataclass
class StepEnded(Event):
    step: str
    ok: bool
    summary: str
    seconds: float


@dataclass
class Waiting(Event):
    """What a long step is waiting for."""

    text: str


@dataclass
class Note(Event):
    text: str


@dataclass
class Log(Event):
    text: str


@dataclass
class RollingBack(Event):
    to: str
    problem: Problem


@dataclass
class Output(Event):
    """Of the user's own command."""

    stream: str
    text: str
