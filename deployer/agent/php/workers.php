<?php

// Restarting workers, and seeing what they hold and have failed, through the app's own cache and queue connections.

use Illuminate\Cache\ArrayStore;
use Illuminate\Cache\Repository;
use Illuminate\Queue\Console\RestartCommand;
use Illuminate\Queue\DatabaseQueue;
use Illuminate\Queue\RedisQueue;
use Illuminate\Support\Carbon;
use Symfony\Component\Console\Input\ArrayInput;
use Symfony\Component\Console\Output\NullOutput;

$stamp = fn ($app) => $app['cache']->get('illuminate:queue:restart');

// Without the console kernel, which would first build every other command.
$run = function ($app, $command, int $second) {
    Carbon::setTestNow(Carbon::createFromTimestamp($second));
    try {
        $command->setLaravel($app);
        $command->run(new ArrayInput([]), new NullOutput);
    } finally {
        Carbon::setTestNow();
    }
};

// The jobs that some worker holds. Null for a driver that cannot tell.
$running = function ($app, $given): ?array {
    $queue = $app['queue']->connection($given['connection']);
    $describe = fn (string $id, string $payload, int $since) => [
        'id' => $id,
        'name' => DeployerQueues::jobName($payload),
        'seconds' => max(0, time() - $since),
        'timeout' => preg_match('/[{,]"timeout":(\d+)/', $payload, $found) ? (int) $found[1] : 0,
    ];
    $jobs = [];
    if ($queue instanceof RedisQueue) {
        $retryAfter = config("queue.connections.{$given['connection']}.retry_after", 60);
        foreach ($given['queues'] as $name) {
            $found = DeployerRedis::runOnQueue($queue, $name, "return redis.call('zrange', KEYS[3], 0, 999, 'withscores')");
            foreach (array_chunk($found, 2) as [$payload, $expiry]) {
                $jobs[] = $describe(md5($payload), $payload, (int) $expiry - (int) $retryAfter);
            }
        }
    } elseif ($queue instanceof DatabaseQueue) {
        $names = array_map([$queue, 'getQueue'], $given['queues']); // Queue::forward() may have renamed them.
        $rows = DeployerStores::byIndex(
            DeployerStores::jobs($given['connection']),
            fn ($table) => $table->whereIn('queue', $names)->whereNotNull('reserved_at')->limit(1000)->get()
        );
        foreach ($rows as $row) {
            $jobs[] = $describe("$row->id/$row->reserved_at", $row->payload, (int) $row->reserved_at);
        }
    } else {
        return null;
    }

    return $jobs;
};

return [
    // Another account may have made the file cache's directories.
    'may_stamp' => function ($app) {
        // The store tells nobody but its file system where a key is kept.
        $files = new class extends Illuminate\Filesystem\Filesystem
        {
            public $asked;

            public function exists($path)
            {
                $this->asked = $path;

                return false;
            }
        };
        (new Illuminate\Cache\FileStore($files, $app['cache']->getStore()->getDirectory()))->forget('illuminate:queue:restart');
        $path = $files->asked;
        while (! file_exists($path)) {
            $path = dirname($path);
        }

        return is_writable($path);
    },

    // Compiles what the restart will need, while nobody waits for it. No worker reads this cache.
    'warm' => function ($app) use ($stamp, $run) {
        $run($app, new RestartCommand(new Repository(new ArrayStore)), time());
        $stamp($app);
    },

    'stamp' => fn ($app) => is_numeric($value = $stamp($app)) ? (int) $value : null,

    // Workers leave when the stamp differs from the one they booted with. Every host writes the same second, so a
    // shared cache changes once. Returns whether it was stored: the command does not look.
    'restart' => function ($app, $given) use ($stamp, $run) {
        $run($app, $app->make(RestartCommand::class), $given['second']);

        return $stamp($app) == $given['second'];
    },

    'reserved' => fn ($app, $given) => is_null($jobs = $running($app, $given)) ? null : (object) array_column($jobs, 'name', 'id'),

    'running' => $running,

    // A worker blocked by `block_for` hears neither the stamp nor a signal. A token with no job behind it frees one.
    'unblock' => function ($app, $given) {
        $queue = $app['queue']->connection($given['connection']);
        foreach ($queue instanceof RedisQueue ? $given['queues'] : [] as $name) {
            $key = DeployerStores::queueKey($queue, $name).':notify';
            if (! $queue->getConnection()->llen($key)) {
                $queue->getConnection()->rpush($key, 1);
            }
        }
    },

    'last_failed' => fn () => ($table = DeployerStores::failedJobs()) ? (int) $table->max('id') : 0,

    // A store that is read-only or full refuses these writes, though they match nothing.
    'try_write' => function ($app, $given) {
        $queue = $app['queue']->connection($given['connection']);
        if ($queue instanceof RedisQueue) {
            foreach ($given['queues'] as $name) {
                DeployerRedis::runOnQueue($queue, $name, "return {redis.call('zadd', KEYS[3], 'XX', 0, 'no such job')}");
            }
        } elseif ($queue instanceof DatabaseQueue) {
            $none = DeployerStores::jobs($given['connection'])->where('id', 0);
            // An SQLite file may be the workers' to write, and not ours.
            $queue->getDatabase()->getDriverName() === 'sqlite' ? $none->first() : $none->update(['reserved_at' => null]);
        }
    },

    // In a table, those past the id `after`. Elsewhere, those from the time `since`.
    'newest_failed' => function ($app, $given) {
        $jobs = ($table = DeployerStores::failedJobs())
            ? DeployerStores::byIndex($table, fn ($all) => $all->where('id', '>', $given['after'])->orderByDesc('id')->limit($given['most'])->cursor()->map(
                fn ($job) => [$job->id, DeployerQueues::jobName($job->payload), $job->exception]
            )->all())
            : collect($app['queue.failer']->all())->map(fn ($job) => (object) $job)
                ->filter(fn ($job) => (is_numeric($job->failed_at) ? $job->failed_at : strtotime($job->failed_at)) >= (int) $given['since'])
                ->take($given['most'])->map(fn ($job) => [$job->id, DeployerQueues::jobName($job->payload), $job->exception])->values()->all();

        return array_map(fn ($job) => ['id' => $job[0], 'name' => $job[1], 'exception' => substr($job[2], 0, 30000)], $jobs);
    },
];
