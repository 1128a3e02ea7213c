<?php

// Counting jobs through the app. Laravel indexes only `id` and `queue`, so no query here reads more than $rows rows.

$rows = 5000;

$excerpt = fn ($table, string $column, int $length) => $table->getConnection()->raw(
    ($table->getConnection()->getDriverName() === 'sqlsrv' ? 'substring' : 'substr')."($column, 1, $length) as $column"
);

$ofTable = function ($app, string $connection, array $known, int $sample) use ($rows, $excerpt): array {
    $jobs = fn () => $app['queue']->connection($connection)->getDatabase()->table(config("queue.connections.$connection.table"))->useWritePdo();
    $names = [];
    for ($name = $jobs()->min('queue'); $name !== null && count($names) < 1000; $name = $jobs()->where('queue', '>', $name)->min('queue')) {
        $names[] = $name;
    }
    $expiry = config("queue.connections.$connection.retry_after", 60);

    return array_map(function ($name) use ($jobs, $rows, $sample, $expiry, $excerpt) {
        $now = time();
        $queue = fn () => $jobs()->where('queue', $name);
        $isDelayed = fn ($row) => $row->reserved_at === null && $row->available_at > $now;
        $head = $queue()->orderBy('id')->limit($rows)->get(['id', 'reserved_at', 'available_at']);
        $reserved = $head->whereNotNull('reserved_at');
        $due = $head->whereNull('reserved_at')->reject($isDelayed);
        $delayed = $head->filter($isDelayed);
        // The rest is counted in the index, and split as the newest rows are.
        $rest = count($head) < $rows ? 0 : max(0, $queue()->count() - $rows);
        $tail = $rest ? $queue()->orderByDesc('id')->limit(min($rest, 1000))->get(['reserved_at', 'available_at']) : collect();
        $restDelayed = (int) round($rest * count($tail->filter($isDelayed)) / max(1, count($tail)));
        $payloads = fn ($some, $limit) => count($some) ? $jobs()->whereIntegerInRaw('id', $some->take($limit)->pluck('id')->all())
            ->get([$excerpt($jobs(), 'payload', 800)])->pluck('payload') : [];

        return [
            'name' => $name,
            'waiting' => count($due) + $rest - $restDelayed,
            'delayed' => count($delayed) + $restDelayed,
            'overdue' => 0,
            'reserved' => count($reserved),
            'expired' => count($reserved->where('reserved_at', '<=', $now - $expiry)),
            'expired_for' => count($reserved) ? max(0, $now - $expiry - $reserved->min('reserved_at')) : 0,
            'oldest_wait' => count($due) ? $now - $due->min('available_at') : ($rest > $restDelayed ? null : 0),
            'exact' => $rest <= count($tail),
            'running' => $payloads($reserved, 1000),
            'queued' => [...$payloads($due, $sample), ...$payloads($delayed, $sample)],
        ];
    }, array_values(array_unique([...$known, ...$names])));
};

$ofDriver = fn ($queue, array $known) => array_map(function ($name) use ($queue) {
    $splits = method_exists($queue, 'pendingSize');
    $oldest = $splits ? $queue->creationTimeOfOldestPendingJob($name) : null;

    return [
        'name' => $name,
        'waiting' => $waiting = (int) ($splits ? $queue->pendingSize($name) : $queue->size($name)),
        'delayed' => $splits ? (int) $queue->delayedSize($name) : null,
        'reserved' => $splits ? (int) $queue->reservedSize($name) : null,
        'oldest_wait' => $oldest ? time() - $oldest : ($waiting ? null : 0),
    ];
}, $known);

$lockTable = function ($app) {
    $config = config('cache.stores.'.config('cache.default'));

    return $app['db']->connection($config['lock_connection'] ?? $config['connection'] ?? null)->table($config['lock_table'] ?? 'cache_locks');
};

return [
    'queues' => fn ($app, $given) => config("queue.connections.{$given['connection']}.driver") === 'database'
        ? $ofTable($app, $given['connection'], $given['known'], $given['sample'])
        : $ofDriver($app['queue']->connection($given['connection']), $given['known']),

    'paused' => fn ($app, $given) => array_map(fn ($queue) => (bool) $app['queue']->isPaused(...$queue), $given['queues']),

    // The database gives a day to a lock that asked for no expiry. Returns the owners of long ones, by key.
    'locks' => function ($app) use ($lockTable) {
        $prefix = $app['cache']->getStore()->getPrefix();
        $locks = $lockTable($app)->where('key', 'like', '%laravel%')->where('expiration', '>', time() + 3600)->limit(1000)->get()
            ->filter(fn ($lock) => str_starts_with($lock->key, $prefix));

        return (object) $locks->mapWithKeys(fn ($lock) => [substr($lock->key, strlen($prefix)) => $lock->owner])->all();
    },
];
