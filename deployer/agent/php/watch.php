<?php

// What the queue's stores can tell a watch.

use Illuminate\Queue\DatabaseQueue;
use Illuminate\Queue\RedisQueue;

return [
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
