"""Which kind each pending migration is, and when it runs. Laravel's order holds unless two are independent."""

from __future__ import annotations

from typing import Sequence

from .changes import ALTER, CREATE, DROP, EMPTY, INDEX, QUERY, RENAME, UNKNOWN, UNREAD, Change, Reading
from .kinds import ADDS, AFTER, BEFORE, BREAKS_BOTH, HELD, LAST, MOMENTS, REMOVES, Migration
from .schema import DROPS, NEEDED, RENAMES, REQUIRES, Effect, Schema

_USUAL = {ADDS: BEFORE, BREAKS_BOTH: HELD, REMOVES: LAST}
_ON_ROWS = (QUERY, EMPTY)


def arrange(pending: Sequence[Migration], readings: Sequence[Reading], schema: Schema, setting: str) -> list[Migration]:
    """`setting` is `migrate.when`."""
    readings = [reading._replace(changes=tuple(map(schema.resolve, reading.changes))) for reading in readings]
    made = {change[1:3] for reading in readings for change in reading.changes if change.action == CREATE}
    arranged: list[Migration] = []
    for migration, reading in zip(pending, readings):
        if migration.is_skipped:  # An earlier migration may yet make it true.
            is_harmless = all(change.action not in (DROP, RENAME) for change in reading.changes)
            when = AFTER if setting == AFTER else BEFORE if is_harmless or setting == BEFORE else LAST
            arranged.append(migration._replace(reason="its shouldRun() is false", when=when))
            continue
        effects = [effect for change in reading.changes for effect in schema.apply(change)]
        # dropIfExists() before create(), of a table that is not there.
        effects = [effect for effect in effects if not (effect.is_absent and effect.change[1:3] in made)]
        if setting != BEFORE and reading.marker != "before":
            _hold_backfills(arranged, readings, migration, effects)
        arranged.append(_placed(_classified(migration, reading, effects), reading.marker, setting))
    _keep_order(arranged, readings)
    return arranged


def breaks_at_worst(reading: Reading) -> str | None:
    """For one that has run, so that the tables are no longer as it found them."""
    if reading.marker == "before":
        return None
    for change in reading.changes:
        if change.action in (DROP, RENAME) or change.is_required:
            return {DROP: DROPS, RENAME: RENAMES}.get(change.action, REQUIRES)
    return "marked" if reading.marker else None


def _hold_backfills(
    earlier: list[Migration], readings: Sequence[Reading], later: Migration, effects: Sequence[Effect]
) -> None:
    """The old release would go on writing rows that a backfill before the switch has not seen."""
    changes = [effect.change for effect in effects if effect.meaning in (DROPS, REQUIRES)]
    for index, (migration, reading) in enumerate(zip(earlier, readings)):
        if migration.when == BEFORE and reading.fills_rows and not (migration.is_vouched_for or migration.is_skipped):
            tables = {change.table for change in reading.changes}
            for change in changes:
                is_in_table = UNKNOWN in (change.table, *tables) or change.table in tables
                if is_in_table and (change.column or change.table) in reading.moved:
                    reason = f"writes rows with {change.name}, which {later.name} then drops or requires"
                    earlier[index] = migration._replace(kind=BREAKS_BOTH, when=HELD, reason=reason)


def _classified(migration: Migration, reading: Reading, effects: Sequence[Effect]) -> Migration:
    migration = migration._replace(changes=tuple(effect.change for effect in effects))
    dropped = {effect.change[1:3] for effect in effects if effect.meaning == DROPS}
    needed = [each.change for each in effects if each.meaning == NEEDED and each.change[1:3] not in dropped]
    drops = [each.change for each in effects if each.meaning == DROPS and not (each.is_absent and needed)]
    moved = [change for change in drops if (change.column or change.table) in reading.moved]
    for effect in effects:
        if effect.breaks_both:
            return migration._replace(kind=BREAKS_BOTH, reason=effect.breaks_both, breaks=effect.meaning)
    if drops and (needed or moved or reading.fills_rows):
        does = f"changes {needed[0].name}" if needed else "moves its rows" if moved else "writes rows"
        reason = f"drops {(moved or drops)[0].name}, and also {does}"
        return migration._replace(kind=BREAKS_BOTH, reason=reason, breaks=DROPS)
    if drops:
        return migration._replace(kind=REMOVES, reason=f"drops {_listed(drops)}", breaks=DROPS)
    if any(change.action == UNREAD for change in reading.changes):
        return migration._replace(reason="no drop is in the part of it that can be read")
    made = [change for change in needed if change.action == CREATE]
    return migration._replace(reason=f"adds {_listed(made)}" if made else "drops, renames and requires nothing")


def _listed(changes: Sequence[Change]) -> str:
    names = list(dict.fromkeys(change.name for change in changes))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _placed(migration: Migration, marker: str, setting: str) -> Migration:
    if marker:
        migration = migration._replace(reason=f"{migration.reason}; marked to run {marker} the switch")
    if marker == "before":
        migration = migration._replace(kind=ADDS, breaks=None, is_vouched_for=True)
    if marker == "after":
        migration = migration._replace(breaks=migration.breaks or "marked")
    if setting == BEFORE:
        return migration._replace(when=BEFORE)
    is_late = (setting == AFTER or marker == "after") and migration.kind != BREAKS_BOTH
    return migration._replace(when=AFTER if is_late else _USUAL[migration.kind])


def _keep_order(arranged: list[Migration], readings: Sequence[Reading]) -> None:
    """Wherever one would overtake another that it depends on, bring the two together."""
    running = [index for index, migration in enumerate(arranged) if not migration.is_skipped]
    is_settled = False
    while not is_settled:
        is_settled = True
        for first, second in ((one, other) for other in running for one in running if one < other):
            earlier, later = arranged[first], arranged[second]
            if MOMENTS.index(earlier.when) <= MOMENTS.index(later.when):
                continue
            if _are_independent(readings[first], readings[second]):
                continue
            is_settled = False
            if earlier.when == LAST:
                reason = f"{earlier.reason}, and {later.name} must follow it"
                arranged[first] = earlier._replace(kind=BREAKS_BOTH, when=HELD, reason=reason)
            elif later.kind == BREAKS_BOTH:
                arranged[first] = earlier._replace(when=HELD, reason=f"{earlier.reason}; {later.name} must follow it")
            else:
                arranged[second] = later._replace(
                    when=earlier.when, reason=f"{later.reason}; it follows {earlier.name}"
                )


def _are_independent(one: Reading, other: Reading) -> bool:
    if any(change.action == UNREAD for change in one.changes + other.changes):
        return False
    if other.uses_unnamed_tables and any(change.action in (CREATE, RENAME) for change in one.changes):
        return False
    if one.marker == "after" and not one.changes:  # Whatever the marker is there for, we cannot see it.
        return False
    return not any(_bears_on(change, other) for change in one.changes) and not any(
        _bears_on(change, one) for change in other.changes
    )


def _bears_on(change: Change, reading: Reading) -> bool:
    beside = [each for each in reading.changes if UNKNOWN in (each.table, change.table) or each.table == change.table]
    if change.action in _ON_ROWS:
        return any(each.action in (*_ON_ROWS, INDEX, ALTER) for each in beside)
    if not change.column:
        names = {change.table, change.to} - {""}
        return bool(beside or names & {*reading.words, *(each.table for each in reading.changes)})
    columns = {name for each in beside for name in (each.column, each.to)} - {""}
    if change.column == UNKNOWN:
        return bool(beside)
    # An index's usual name has its columns in it.
    is_in_name = change.action == INDEX and any(f"_{name}_" in change.column for name in columns)
    return is_in_name or bool(beside and {change.column, change.to} & (columns | reading.words))
