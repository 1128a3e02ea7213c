"""`python -m lab.benchmark.sketch`: finding one changed file with the sketch, and with the list of all keys."""

import statistics
import timeit
from collections.abc import Callable, Collection
from functools import partial

from deployer.protocol.files import sketch
from deployer.protocol.files.entries import Entry

ROUND_TRIP_SECONDS = 0.05
BYTES_A_SECOND = 10e6 / 8


def by_sketch(held: Collection[int], wanted: Collection[int]) -> tuple[bytes, set[int] | None]:
    sent = sketch.pack(sketch.summarize(held))
    return sent, sketch.difference(sketch.summarize(wanted), sketch.unpack(sent))


def by_list(held: Collection[int], wanted: Collection[int]) -> tuple[bytes, set[int] | None]:
    sent = sketch.pack(held)
    return sent, set(wanted).symmetric_difference(sketch.unpack(sent))


def measure(find: Callable[[], tuple[bytes, set[int] | None]]) -> str:
    sent, found = find()
    assert found and len(found) == 2
    cpu = statistics.median(timeit.repeat(find, number=1, repeat=5))
    seconds = ROUND_TRIP_SECONDS + len(sent) / BYTES_A_SECOND + cpu
    return f"{len(sent)} bytes, {seconds:.3f} s"


if __name__ == "__main__":
    for count in 300, 5_000, 50_000:
        files = {f"app/{number}.php": Entry(0o100644, 1, "old") for number in range(count)}
        trees = sketch.keyed(files), sketch.keyed(files | {"app/0.php": Entry(0o100644, 1, "new")})
        for method in by_sketch, by_list:
            print(f"{count} files, {method.__name__}: {measure(partial(method, *trees))}")
