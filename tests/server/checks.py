"""The true state of a server, read without the product."""

# For a hook: waits until the job with the id `long` has started.
UNTIL_STARTED = "until grep -q long /var/lib/lab/jobs.jsonl; do sleep 0.05; done"


def assert_all_on(server, release, workers):
    """`current`, the web tier and every worker are on one release."""
    assert server.current() == release
    page = server.get("/")
    assert (page.status, page.release) == (200, release)
    server.wait_for_workers(workers, release)


def states(result, host=0):
    return [worker["state"] for worker in result.json["hosts"][host]["workers"]]
