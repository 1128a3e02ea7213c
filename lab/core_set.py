"""The tests that `./dev test` runs a second time, on the newest Laravel. They get the marker `core`."""

LARAVEL = 13
TESTS = (
    "tests/server/test_migration_kinds.py::test_no_kind_of_migration_fails_a_request_or_a_job[sqlite]",
    "tests/server/test_worker_setups.py::test_a_deploy_under_traffic_moves_every_worker[supervisor]",
    "tests/server/test_worker_failures.py::test_a_crash_is_not_mistaken_for_recycling",
    "tests/server/test_newer_laravel.py::test_workers_that_hear_no_stamp_and_queues_that_lead_elsewhere",
    "tests/server/test_doctor.py::test_one_queue_is_paused_where_laravel_can",
    "tests/server/test_reuse.py::test_each_release_gets_the_caches_of_packages",
    "tests/server/test_status.py::test_both_drivers_give_the_same_picture",
    "tests/server/test_redis_cluster.py::test_a_deploy_and_the_queue_tasks[phpredis]",
)
