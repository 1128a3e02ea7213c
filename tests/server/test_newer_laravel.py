"""What Laravel 12 and 13, and Horizon since 5.31, do differently."""

from lab import HORIZON, WORKER, wait_until
from tests.server.checks import UNTIL_STARTED, assert_all_on

PROVIDER = "app/Providers/AppServiceProvider.php"
# On a Laravel without them, the same test shows that the plain way still works.
SETTINGS = r"""
        $queue = $this->app['queue'];
        method_exists($queue, 'withoutInterruptionPolling') && $queue->withoutInterruptionPolling();
        method_exists($queue, 'forward') && $queue->forward('default', 'elsewhere');
"""
FAILOVER = """'connections' => [
        'failover' => class_exists(Illuminate\\Queue\\FailoverQueue::class)
            ? ['driver' => 'failover', 'connections' => ['database', 'redis']]
            : ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default', 'retry_after' => 90],
"""
# A stand-in for SQS, with the error that the AWS SDK throws.
SEND_ONLY = r"""
        $this->app['queue']->extend('stand-in', fn () => new class implements \Illuminate\Queue\Connectors\ConnectorInterface {
            public function connect(array $config) {
                return new class extends \Illuminate\Queue\NullQueue {
                    public function size($queue = null) {
                        throw new class('refused') extends \RuntimeException {
                            public function getAwsErrorCode() { return config('queue.connections.sqs.error'); }
                        };
                    }
                };
            }
        });
"""  # noqa: E501


def test_workers_that_hear_no_stamp_and_queues_that_lead_elsewhere(server, project):
    project.replace(PROVIDER, "        // on boot", SETTINGS)
    project.replace("config/queue.php", "'connections' => [\n", FAILOVER)
    project.commit()
    server.set_env(QUEUE_CONNECTION="failover")
    project.run("deploy").expect(0)  # The jobs table is not there yet.

    server.systemd(count=1, command=WORKER.replace("--sleep=1", "--sleep=2"))
    server.wait_for_workers(1)
    job = server.dispatch(6, id="long")
    project.configure({"hooks": [{"before": "switch", "run": UNTIL_STARTED}]})
    deploy = project.start("deploy", "--json")
    deploy.wait_for("finishing App")
    release = deploy.wait().expect(0).json["release"]
    assert [run.complete for run in server.jobs(job)] == [True]
    assert_all_on(server, release, 1)


def test_a_role_that_may_only_send_to_sqs_deploys_and_a_wrong_key_does_not(server, project):
    project.replace(PROVIDER, "        // on boot", SEND_ONLY)
    sqs = "'connections' => [\n        'sqs' => ['driver' => 'stand-in', 'error' => env('SQS_ERROR')],\n"
    project.replace("config/queue.php", "'connections' => [\n", sqs)
    project.commit()
    server.set_env(QUEUE_CONNECTION="sqs", SQS_ERROR="InvalidClientTokenId")
    assert "cannot reach its queue" in project.run("deploy").expect(1).stdout
    server.set_env(SQS_ERROR="AccessDenied")
    project.run("deploy").expect(0)
    assert server.get("/").status == 200


def test_horizon_may_take_longer_than_start_timeout_to_add_all_its_workers(server, project, go_live):
    """Four of eight at first, then one each 2 s: none has lasted its poll of 3 s when the next arrives."""
    project.use_horizon(maxProcesses=8, balanceCooldown=2, balanceMaxShift=1, sleep=2)
    go_live().supervisor("horizon", count=1, command=HORIZON)
    wait_until(server.workers)
    project.configure({"workers": {"start_timeout": 5}})
    release = project.run("deploy", "--json").expect(0).json["release"]
    assert [worker.release for worker in server.workers()] == [release] * 8
