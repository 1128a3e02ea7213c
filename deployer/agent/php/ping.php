<?php

// Sending a ping. The answer comes back through the queue's own store, which sender and worker are sure to share.

use Illuminate\Queue\CallQueuedClosure;
use Illuminate\Queue\DatabaseQueue;
use Illuminate\Queue\RedisQueue;

$inTable = fn (array $given, Closure $query) => DeployerStores::byIndex(DeployerStores::jobs($given['connection']), $query);

return [
    'halted' => function ($app, $given) {
        if (DeployerQueues::hasPauses() && $app['queue']->isPaused($given['connection'], $given['queue'])) {
            return 'the queue is paused';
        }

        return $app->isDownForMaintenance() ? 'the site is in maintenance mode' : '';
    },

    // `ahead` says whether other jobs wait before it, and is null where the driver cannot tell.
    'send' => function ($app, $given) use ($inTable) {
        ['connection' => $connection, 'queue' => $name, 'reply' => $reply] = $given;
        $until = time() + $given['seconds'] + 60;
        $queue = $app['queue']->connection($connection);
        $ahead = null;
        if ($queue instanceof RedisQueue) {
            $key = DeployerStores::queueKey($queue, $name);
            $ahead = $queue->getConnection()->zcount("$key:delayed", '-inf', time()) + $queue->getConnection()->llen($key) > 0;
        } elseif ($queue instanceof DatabaseQueue) {
            $ahead = $inTable($given, fn ($jobs) => $jobs->where('queue', $name)->where('available_at', '<=', time())->exists());
        }
        // A closure is serialised by reading its file, whose name becomes the job's.
        $file = tempnam(sys_get_temp_dir(), $reply);
        try {
            file_put_contents($file, $given['source']);
            $id = $queue->push(CallQueuedClosure::create(require $file), '', $name);
        } finally {
            unlink($file);
        }

        return ['id' => $id, 'ahead' => $ahead];
    },

    'answer' => function ($app, $given) use ($inTable) {
        $queue = $app['queue']->connection($given['connection']);
        $answer = $queue instanceof DatabaseQueue ? $inTable($given, fn ($jobs) => $jobs->where('queue', $given['reply'])->value('payload'))
            : ($queue instanceof RedisQueue ? $queue->getConnection() : $app['cache'])->get($given['reply']);

        return $answer ? json_decode($answer) : null;
    },

    // Removes the answer, and the ping if no worker has finished it.
    'withdraw' => function ($app, $given) use ($inTable) {
        $queue = $app['queue']->connection($given['connection']);
        if ($queue instanceof DatabaseQueue) {
            // A ping that was released for another try has a later id.
            $pings = fn () => $inTable($given, fn ($jobs) => $jobs->where('id', '>=', $given['id'])->where('payload', 'like', "%{$given['reply']}%")->pluck('reserved_at', 'id'));
            // A worker answers before it deletes the job, and on SQLite a write of ours would fail that delete.
            for ($until = microtime(true) + 3; ($left = $pings())->filter()->isNotEmpty() && microtime(true) < $until;) {
                usleep(10_000);
            }
            $ids = $left->keys()->merge($inTable($given, fn ($jobs) => $jobs->where('queue', $given['reply'])->pluck('id')));
            $inTable($given, fn ($jobs) => $jobs->whereIn('id', $ids)->delete());
        } elseif ($queue instanceof RedisQueue) {
            $redis = $queue->getConnection();
            $redis->del($given['reply']);
            foreach ($given['answered'] ? [] : $redis->lrange($key = DeployerStores::queueKey($queue, $given['queue']), -200, -1) as $payload) {
                if (str_contains($payload, $given['reply']) && $redis->eval("return redis.call('lrem', KEYS[1], -1, ARGV[1])", 1, $key, $payload)) {
                    $redis->lpop("$key:notify");
                }
            }
        }
    },
];
