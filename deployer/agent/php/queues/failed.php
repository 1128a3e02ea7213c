<?php

// The failed jobs. A table is read in pages and in excerpts, since the provider's all() would load every trace.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Database\QueryException;
use Illuminate\Events\Dispatcher;
use Illuminate\Queue\Console\RetryCommand;
use Illuminate\Queue\DatabaseQueue;
use Illuminate\Queue\Events\JobRetryRequested;
use Illuminate\Queue\Failed\DatabaseFailedJobProvider;
use Illuminate\Queue\Failed\DatabaseUuidFailedJobProvider;
use Illuminate\Queue\Failed\PrunableFailedJobProvider;
use Illuminate\Queue\LuaScripts;
use Illuminate\Queue\RedisQueue;
use Illuminate\Redis\Connections\PhpRedisConnection;
use Illuminate\Support\Carbon;
use Illuminate\Support\LazyCollection;
use Symfony\Component\Console\Input\ArrayInput;
use Symfony\Component\Console\Output\NullOutput;

$driver = config('queue.failed.driver', 'database') ?? 'null';
$key = $driver === 'database-uuids' ? 'uuid' : 'id';
$table = fn () => DeployerStores::failedJobs();

$brief = function ($job) use ($key): array {
    preg_match('/"timeout":(\d+)/', $job->timeout ?? $job->payload, $timeout);
    $line = explode("\n", $job->exception)[0];
    // PHP prints a chain of exceptions from the cause onward, each followed by " in file:line". For the mark, see cuts.py.
    $exception = mb_strlen($line) < 2000 ? preg_replace('~ in /\S+:\d+$~', '', $line) : mb_substr($line, 0, 2000).'[...cut...]';

    return [
        'id' => (string) ($job->$key ?? $job->id),
        'connection' => $job->connection,
        'queue' => $job->queue,
        'job' => DeployerQueues::jobName($job->payload),
        'exception' => $exception,
        'timeout' => $timeout ? (int) $timeout[1] : null,
        'age' => max(0, time() - (is_numeric($job->failed_at) ? $job->failed_at : Carbon::parse($job->failed_at)->getTimestamp())),
    ];
};

/** Newest first. */
$each = function ($app, int $page, ?string $queue, ?string $release) use ($table, $key, $brief): Generator {
    // A trace names the files of the release that ran the job.
    $place = $release === null ? '' : "/$release/";
    if (! $table()) {
        foreach ($app['queue.failer']->all() as $job) {
            if (str_contains(((object) $job)->exception, $place)) {
                yield $brief((object) $job);
            }
        }

        return;
    }
    $database = $table()->getConnection()->getDriverName();
    // Redis shuffles the fields of a job that it has released, so they may be anywhere.
    $field = fn ($name, $length) => sprintf([
        'pgsql' => 'substr(payload::text, strpos(payload::text, %s), %d)',
        'sqlsrv' => 'substring(payload, charindex(%s, payload), %d)',
    ][$database] ?? 'substr(payload, instr(payload, %s), %d)', "'\"$name\":'", $length);
    $before = null;
    do {
        $jobs = DeployerStores::byIndex($table(), fn ($all) => $all->select(array_unique(['id', $key, 'connection', 'queue', 'failed_at']))
            ->selectRaw("{$field('displayName', 800)} as payload, {$field('timeout', 30)} as timeout, ".DeployerStores::excerpt($all, 'exception', 2000))
            ->when($queue !== null, fn ($query) => $query->where('queue', $queue))
            ->when($place, fn ($query) => $query->whereRaw("exception like ? escape '!'", ['%'.preg_replace('/[!%_[]/', '!$0', $place).'%']))
            ->when($before, fn ($query) => $query->where('id', '<', $before))->orderByDesc('id')->limit($page)->get());
        foreach ($jobs as $job) {
            $before = $job->id;
            yield $brief($job);
        }
    } while (count($jobs) === $page);
};

$matching = function ($app, array $filter, int $page = 1000) use ($each): LazyCollection {
    $class = ltrim($filter['job'] ?? '', '\\');

    return LazyCollection::make(fn () => yield from $each($app, $page, $filter['queue'] ?? null, $filter['release'] ?? null))
        ->filter(fn ($job) => in_array($filter['queue'] ?? null, [null, $job['queue']], true)
            && ($class === '' || $job['job'] === $class || str_ends_with($job['job'], "\\$class"))
            && stripos($job['exception'], $filter['error'] ?? '') !== false);
};

// MySQL would take the id "12abc" for 12. PostgreSQL throws, in class 22, at what does not fit the column's type.
$find = function ($app, string $id) use ($driver): ?object {
    try {
        $job = $driver === 'database' && ! ctype_digit($id) ? null : $app['queue.failer']->find($id);
    } catch (QueryException $error) {
        if (! str_starts_with((string) $error->getCode(), '22')) {
            throw $error;
        }
        $job = null;
    }

    return $job ? (object) $job : null;
};

$rowsOlderThan = fn (?float $hours) => $table()
    ->when($hours !== null, fn ($query) => $query->where('failed_at', '<', Carbon::now()->subSeconds((int) ($hours * 3600))));

$olderThan = fn ($app, ?float $hours): int => $table() ? $rowsOlderThan($hours)->count()
    : $matching($app, [])->filter(fn ($job) => $hours === null || $job['age'] > $hours * 3600)->count();

// Horizon's dashboard has its own copy of each failed job, and would go on offering to retry it.
$hasHorizon = $key === 'uuid' && config('database.redis.horizon');
$horizon = (object) ['error' => null];
$unlist = function ($app, array $ids, bool $isQueued = false) use ($hasHorizon, $horizon) {
    try {
        // After one failure, each further try could wait for a timeout.
        foreach ($hasHorizon && $horizon->error === null ? $ids : [] as $id) {
            $redis = $app['redis']->connection('horizon');
            // phpredis answers an error with false.
            if (($wasListed = $redis->zrem('failed_jobs', $id)) === false) {
                throw new RuntimeException((string) $redis->client()->getLastError());
            }
            if ($wasListed && ! $isQueued) {
                $redis->del($id);
            }
        }
    } catch (Throwable $error) {
        $horizon->error = $error->getMessage();
    }
};
$deleted = fn (int $count) => ['deleted' => $count, 'horizon_error' => $horizon->error];
$doneTo = fn (array $ids, Closure $whyNot) => [
    'errors' => collect($ids)->map(fn ($id) => ['id' => $id, 'error' => $whyNot($id)])->whereNotNull('error')->values(),
    'horizon_error' => $horizon->error,
];

// phpredis does not throw when the script that queues a job fails, and the job would be deleted all the same.
$throwIfRefused = function ($queue) {
    if ($queue instanceof RedisQueue && ($redis = $queue->getConnection()) instanceof PhpRedisConnection) {
        $redis->client()->clearLastError();
        $redis->setEventDispatcher(new Dispatcher);
        $redis->listen(function ($done) use ($redis) {
            if (($done->parameters[0] ?? null) === LuaScripts::push() && $error = $redis->client()->getLastError()) {
                throw new RuntimeException($error);
            }
        });
    }
};

// The command exits 0 for an id that it cannot find, and stops at a job that it cannot unserialise. Returns why not.
$retryAlone = function ($app, string $id) use ($find, $hasHorizon, $unlist, $throwIfRefused): ?string {
    try {
        if (! $job = $find($app, $id)) {
            return 'It is no longer among the failed jobs.';
        }
        $throwIfRefused($app['queue']->connection($job->connection));
        $code = $app->make(Kernel::class)->call('queue:retry', ['id' => [$id]]);
        // One that is there again has already failed again.
        if ($hasHorizon && ! $code && ! rescue(fn () => $find($app, $id), null, false)) {
            $unlist($app, [$id], true);
        }

        return $code ? "queue:retry exited with code $code." : null;
    } catch (Throwable $error) {
        return get_class($error).": {$error->getMessage()}";
    }
};

// After a push that threw, another try could queue the job twice.
$mayBeQueued = fn (Throwable $error) => get_class($error).': '.rtrim($error->getMessage(), '.').'. It is still listed. If it got that far, it is also queued.';

// Laravel's own script, for many jobs of one queue. Redis runs it whole. Returns why they may not be queued.
$pushTogether = function (RedisQueue $queue, string $name, array $payloads) use ($mayBeQueued): ?string {
    $key = DeployerStores::queueKey($queue, $name);
    $script = "local function push(ARGV)\n".LuaScripts::push()."\nend\nfor _, job in ipairs(ARGV) do push({job}) end return {}";
    try {
        DeployerRedis::run($queue->getConnection(), $script, [$key, "$key:notify"], $payloads);
    } catch (Throwable $error) {
        return $mayBeQueued($error);
    }

    return null;
};

/** Laravel's own command, on jobs that are at hand, by id. `$done` hears of each that it has given to `$queues`. */
$runRetry = function ($app, array $jobs, object $queues, Closure $done) {
    $app = clone $app;
    $app->instance('queue', $queues);
    $app->instance('queue.failer', new class($jobs, $done)
    {
        public function __construct(private array $jobs, private Closure $done) {}

        public function find($id): object
        {
            return (object) (['id' => $id] + (array) $this->jobs[$id]);
        }

        public function forget($id): void
        {
            ($this->done)($id);
        }
    });
    $command = new RetryCommand;
    $command->setLaravel($app);
    $command->run(new ArrayInput(['id' => array_keys($jobs)]), new NullOutput);
};

/** What the command would push, by id. A job on which it throws is left out. */
$freshPayloads = function ($app, array $jobs) use ($runRetry): array {
    $queues = new class
    {
        public $pushed;

        public function connection(): self
        {
            return $this;
        }

        public function pushRaw(string $payload): void
        {
            $this->pushed = $payload;
        }
    };
    for ($payloads = []; $jobs; $jobs = array_slice(array_diff_key($jobs, $payloads), 1, null, true)) {
        $keep = function ($id) use (&$payloads, $queues) {
            $payloads[$id] = $queues->pushed;
        };
        rescue(fn () => $runRetry($app, $jobs, $queues, $keep), null, false);
    }

    return $payloads;
};

// The command, with one read and one commit for many jobs. Returns null or an error for each id that needs no other try.
// The rows go first, so that a job which fails again at once waits for the commit, and keeps its new row.
$retryTogether = function ($app, array $ids) use ($table, $key, $unlist, $runRetry, $freshPayloads, $pushTogether, $throwIfRefused, $mayBeQueued): array {
    if (! $table() || ! in_array(get_class($app['queue.failer']), [DatabaseFailedJobProvider::class, DatabaseUuidFailedJobProvider::class])) {
        return [];
    }
    [$database, $queued, $errors] = [$table()->getConnection(), [], []];
    $push = function (array $jobs) use ($app, $unlist, $runRetry, $freshPayloads, $pushTogether, $throwIfRefused, $mayBeQueued, &$queued, &$errors) {
        $queue = $app['queue']->connection($connection = reset($jobs)->connection);
        $done = function ($id) use ($app, $unlist, $connection, &$queued) {
            $queued[$id] = $connection;
            $unlist($app, [$id], true);
        };
        // Horizon's queue does more for each job, a listener may switch tenants, and large jobs would hold Redis up.
        if (get_class($queue) !== RedisQueue::class || $app['events']->hasListeners(JobRetryRequested::class)
            || array_sum(array_map('strlen', array_column($jobs, 'payload'))) > 1 << 20) {
            $throwIfRefused($queue);
            try {
                $runRetry($app, $jobs, $app['queue'], $done);
            } catch (Throwable $error) {
                $errors[array_key_first(array_diff_key($jobs, $queued))] = $mayBeQueued($error);
                throw $error;
            }
        } elseif ($payloads = $freshPayloads($app, $jobs)) {
            if ($error = $pushTogether($queue, reset($jobs)->queue, array_values($payloads))) {
                $errors += array_fill_keys(array_keys($payloads), $error);
            } else {
                array_map($done, array_keys($payloads));
            }
        }
    };
    $jobs = $table()->whereIn($key, $ids)->orderBy('id')->get()->keyBy($key);
    try {
        $database->transaction(function () use ($table, $jobs, $push, &$queued) {
            if ($table()->whereIntegerInRaw('id', array_column($jobs->all(), 'id'))->delete() !== count($jobs)) {
                throw new RuntimeException('Someone else is retrying them.');
            }
            // It stops at the first that throws. What is not queued gets its row back, and is tried alone unless it has an error.
            rescue(fn () => $jobs->groupBy(fn ($job) => "$job->connection\0$job->queue", true)->each(fn ($group) => $push($group->all())), null, false);
            $jobs->diffKeys($queued)->each(fn ($job) => $table()->insert((array) $job));
        });
    } catch (Throwable $error) {
        // The rollback has also undone what was queued in the same database.
        $queued = array_filter($queued, fn ($name) => ! (($queue = $app['queue']->connection($name)) instanceof DatabaseQueue && $queue->getDatabase() === $database));
        $table()->whereIn($key, array_map('strval', array_keys($queued)))->delete();
    }

    return array_fill_keys(array_keys($queued), null) + $errors;
};

return [
    // The total is exact. The split by queue is that of the newest 2,000.
    'summary' => function ($app, $given) use ($table, $matching) {
        $newest = $table() ? DeployerStores::byIndex($table(), fn ($all) => $all->orderByDesc('id')->limit(2000)->get(['connection', 'queue']))
            : collect($app['queue.failer']->all())->map(fn ($job) => (object) $job);

        return [
            'host' => $given['host'],
            'store' => $given['store'],
            'total' => $table() && count($newest) === 2000 ? DeployerStores::byIndex($table(), fn ($all) => $all->count()) : count($newest),
            'newest' => $newest->groupBy(fn ($job) => "$job->connection\0$job->queue")
                ->map(fn ($jobs) => ['connection' => $jobs[0]->connection, 'queue' => $jobs[0]->queue, 'count' => count($jobs)])->values(),
            'recent' => $matching($app, [], $given['recent'])->take($given['recent'])->values()->all(),
        ];
    },

    'list' => fn ($app, $given) => $matching($app, $given['filter'])->take($given['limit'])->values()->all(),

    // By job and class of exception, each with its newest member.
    'groups' => function ($app, $given) use ($matching) {
        $groups = [];
        foreach ($matching($app, $given['filter']) as $job) {
            $group = $job['job']."\0".explode(':', $job['exception'])[0];
            $groups[$group] ??= $job + ['count' => 0];
            $groups[$group]['count']++;
        }

        return array_values($groups);
    },

    'ids' => fn ($app, $given) => $table() && ! array_filter($given['filter'], 'is_string')
        ? array_column($table()->orderBy('id')->get([$key])->all(), $key) : array_reverse($matching($app, $given['filter'])->pluck('id')->all()),

    'known' => fn ($app, $given) => array_values(array_filter($given['ids'], fn ($id) => $find($app, $id))),

    // The job's own data stays on the server.
    'show' => function ($app, $given) use ($find, $brief) {
        $job = $find($app, $given['id']);
        $payload = json_decode($job->payload, true);
        $attempts = $payload['attempts'] ?? null;

        return [
            'exception' => $job->exception,
            'attempts' => $attempts === null ? null : $attempts + 1,
            'max_tries' => $payload['maxTries'] ?? null,
            'backoff' => $payload['backoff'] ?? null,
            'retry_until' => $payload['retryUntil'] ?? null,
        ] + $brief($job);
    },

    'retry' => function ($app, $given) use ($retryTogether, $retryAlone, $doneTo) {
        $tried = array_replace([], ...array_map(fn ($ids) => $retryTogether($app, $ids), array_chunk($given['ids'], 250)));

        return $doneTo($given['ids'], fn ($id) => array_key_exists($id, $tried) ? $tried[$id] : $retryAlone($app, $id));
    },

    'forget' => fn ($app, $given) => $doneTo($given['ids'], function ($id) use ($app, $unlist) {
        $unlist($app, [$id]);

        return $app['queue.failer']->forget($id) ? null : 'It could not be deleted.';
    }),

    'count' => fn ($app, $given) => $olderThan($app, $given['hours']),

    'delete' => function ($app, $given) use ($olderThan, $rowsOlderThan, $driver, $hasHorizon, $unlist, $deleted) {
        $failer = $app['queue.failer'];
        $unlist($app, $hasHorizon ? $rowsOlderThan($given['hours'])->pluck('uuid')->all() : []);
        if ($given['hours'] === null) {
            return $deleted(tap($olderThan($app, null), fn () => $failer->flush()));
        }
        if (! $failer instanceof PrunableFailedJobProvider) {
            throw new DeployerFailure("The failed-job driver $driver cannot prune.", 'Use `invoke forget` or `invoke flush-failed`.');
        }

        return $deleted($failer->prune(Carbon::now()->subSeconds((int) ($given['hours'] * 3600))));
    },
];
