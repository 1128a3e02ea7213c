"""The true state of a server, read without the product."""

# For a hook: waits until the job with the id `long` has started.
UNTIL_STARTED = "until grep -q long /var/lib/lab/jobs.jsonl; do sleep 0.05; done"


def assert_all_on(server, release, workers, timeout=60):
    """`current`, the web tier, exactly so many workers in their loop, and any other artisan are on one release."""
    assert release and server.current() == release
    page = server.get("/")
    assert (page.status, page.release) == (200, release)
    server.wait_for_workers(workers, release, timeout)
    others = [process for process in server.processes() if process.release not in (None, release)]
    assert not others, f"These do not run {release}: {others}"


def states(result, host=0):
    return [worker["state"] for worker in result.json["hosts"][host]["workers"]]
