"""Reading queues and locks with redis-py or, on a cluster or behind Sentinel, with the app's own client.

Each command takes a time that does not grow with a queue's length.
"""

import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

import redis

from deployer.client.queues.line import Line
from deployer.client.queues.snapshot import Store
from deployer.protocol.failure import Failure
from deployer.protocol.queues import Message

_SCAN_STEP = 5000
_SCAN_SECONDS = 20
_SUFFIXES = re.compile(r":(delayed|reserved|notify)$")
# A script, so that a job that moves between the three keys is seen once, and only a few fields of a payload travel.
# Redis shuffles them when a worker takes the job, so they lie on either side of the job's own data.
# Redis serves nobody else meanwhile, so the script stops at a budget of bytes.
_READ_QUEUE = """
local list, delayed, reserved, now, sample = KEYS[1], KEYS[2], KEYS[3], ARGV[1], tonumber(ARGV[2])
local function brief(payload)
    local head, tail = payload:sub(1, 800), payload:sub(-300)
    local is_in_order = head:find('^{"uuid":"[^"]*","displayName":') and tail:find('"attempts":0', 1, true)
    if is_in_order then return head .. '\\n' .. tail end
    if #payload > 32000 then payload = payload:sub(1, 16000) .. '\\n' .. payload:sub(-16000) end
    local fields = {}
    for _, name in ipairs{'displayName', 'commandName', 'timeout', 'createdAt', 'pushedAt', 'attempts', 'delay'} do
        local from, to = payload:find('"' .. name .. '":', 1, true)
        local last = from and select(2, payload:find('^"[^"]*"', to + 1))
        while last and #payload:sub(from, last - 1):match('\\\\*$') % 2 == 1 do
            last = payload:find('"', last + 1, true)
        end
        last = last or from and select(2, payload:find('^[%w.]+', to + 1))
        fields[#fields + 1] = last and payload:sub(from, last)
    end
    return '{' .. table.concat(fields, ',') .. '}'
end
local budget = 1000000
local function briefs(command, key, count, at_least)
    local found = {}
    while #found < count and (budget > 0 or #found < at_least) do
        local payload = redis.call(command, key, #found, #found)[1]
        if not payload then break end
        budget = budget - #payload
        found[#found + 1] = #payload > 1100 and brief(payload) or payload
    end
    return found
end
local function due(key)
    return {redis.call('zcard', key), redis.call('zcount', key, '-inf', now),
        redis.call('zrange', key, 0, 0, 'withscores')[2] or now}
end
local running = briefs('zrange', reserved, 500, 0)
local first = briefs('lrange', list, sample, 1)
return {redis.call('llen', list), due(delayed), due(reserved), first, briefs('zrange', delayed, sample, 0), running}
"""
_READ_LOCK = "return {redis.call('ttl', KEYS[1]), redis.call('get', KEYS[1])}"


class _Relayed:
    """What redis-py takes for a socket. All that was sent travels at the first read, in one round trip."""

    def __init__(self, line: Line, name: str) -> None:
        self._line, self._name = line, name
        self._unsent, self._unread = bytearray(), bytearray()

    def sendall(self, data: bytes) -> None:
        self._unsent += data

    def recv(self, size: int) -> bytes:
        if self._unsent:
            commands, self._unsent = self._unsent.decode("latin-1"), bytearray()
            self._unread += self._line.call("relay:exchange", redis=self._name, commands=commands).encode("latin-1")
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def recv_into(self, buffer: bytearray) -> int:
        data = self.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _nothing(self, *_: object) -> None:
        pass

    settimeout = shutdown = close = _nothing


class _Connection(redis.Connection):
    def __init__(self, relayed: _Relayed, **_: Any) -> None:
        text = {"decode_responses": True, "encoding_errors": "surrogateescape"}
        super().__init__(protocol=2, **text)  # type: ignore[no-untyped-call]
        self._relayed = relayed

    def _connect(self) -> Any:
        return self._relayed

    def on_connect_check_health(self, check_health: bool = True) -> None:
        """The agent has logged in and chosen the database."""
        self._parser.on_connect(self)

    def can_read(self, timeout: float = 0) -> bool:
        return False


def _client(line: Line, store: Store) -> "redis.Redis":
    pool = redis.ConnectionPool(_Connection, relayed=_Relayed(line, store.redis), protocol=2)
    return redis.Redis(connection_pool=pool)


def _execute(pipeline: Any) -> list[Any]:
    try:
        return list(pipeline.execute())
    except redis.RedisError as error:
        raise Failure(f"Redis refused a command: {str(error).rpartition('caused error: ')[2]}") from None


def _keys(line: Line, store: Store, prefix: str, pattern: str) -> set[str]:
    """The keys under `prefix`, without it."""
    match = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + pattern
    if store.through_app:
        keys = line.ask_app("redis:keys", redis=store.redis, match=match, step=_SCAN_STEP, limit=_SCAN_SECONDS)
    else:
        keys = _scan(_client(line, store), match)
    if keys is None:
        raise TimeoutError(f"Redis holds too many keys to list in {_SCAN_SECONDS} s")
    return {key.removeprefix(prefix) for key in keys}


def _scan(client: "redis.Redis", match: str) -> list[str] | None:
    found, cursor, deadline = list[str](), 0, time.monotonic() + _SCAN_SECONDS
    while time.monotonic() < deadline:
        ((cursor, keys),) = _execute(client.pipeline(transaction=False).scan(cursor, match, _SCAN_STEP))
        found += keys
        if not cursor:
            return found
    return None


def queue_names(line: Line, store: Store) -> set[str]:
    keys = _keys(line, store, f"{store.prefix}queues:", "*")
    return {_SUFFIXES.sub("", key) for key in keys if not key.endswith(":notify")}


def read_queues(
    line: Line, store: Store, connection: str, names: Sequence[str], now: float, sample: int
) -> list[Message]:
    """In the shape that the app gives for the database driver. One that a cluster cannot give has only an `error`."""
    values = [str(int(now)), str(sample)]
    if store.through_app:
        rows = line.ask_app("redis:each_queue", connection=connection, names=names, script=_READ_QUEUE, values=values)
    else:
        pipeline = _client(line, store).pipeline(transaction=False)
        for name in names:
            key = f"{store.prefix}queues:{name}"
            pipeline.eval(_READ_QUEUE, 3, key, f"{key}:delayed", f"{key}:reserved", *values)
        rows = [{"name": name, "answer": answer} for name, answer in zip(names, _execute(pipeline), strict=True)]
    return [row if "error" in row else row | _counts(row["answer"], int(now)) for row in rows]


def _counts(answer: Sequence[Any], now: int) -> Message:
    waiting, delayed, reserved, first, later, running = answer
    return {
        "waiting": waiting,
        "delayed": delayed[0] - delayed[1],
        "overdue": delayed[1],
        "overdue_for": max(0, now - float(delayed[2])),
        "reserved": reserved[0],
        "expired": reserved[1],
        "expired_for": max(0, now - float(reserved[2])),
        "head": first,
        "queued": first + later,
        "running": running,
    }


def lasting_locks(line: Line, store: Store, among: Iterable[str] | None = None) -> dict[str, str]:
    """The owners of the locks that never expire, by key."""
    prefix = store.prefix + store.key_prefix
    # One pattern for laravel_unique and laravel-queue, since each would take a pass over the database.
    keys = sorted(_keys(line, store, prefix, "laravel?[uq][nu][ie][qu][ue]*") if among is None else among)[:5000]
    if store.through_app:
        whole = [store.key_prefix + key for key in keys]
        answers = line.ask_app("redis:each_key", redis=store.redis, keys=whole, script=_READ_LOCK)
    else:
        pipeline = _client(line, store).pipeline(transaction=False)
        for key in keys:
            pipeline.eval(_READ_LOCK, 1, prefix + key)
        answers = _execute(pipeline)
    return {key: owner for key, (ttl, owner) in zip(keys, answers, strict=True) if ttl == -1}
