<?php

// Counting jobs through the app. Laravel indexes only `id` and `queue`, so a long queue is counted in the index, and sampled.

$rows = 5000;

/** The first rows of a queue that holds $total, in the order of their ids. */
$first = function (string $connection, string $name, int $total, int $limit, string $order) {
    $jobs = fn () => DeployerStores::jobs($connection);
    $columns = ['id', 'reserved_at', 'available_at', 'attempts'];
    if ($jobs()->getConnection()->getDriverName() !== 'pgsql') {
        return $jobs()->where('queue', $name)->orderBy('id', $order)->limit($limit)->get($columns);
    }
    // PostgreSQL's index on `queue` is not in that order, and its planner guesses: it may sort a million rows, or pass
    // a million of another queue. So walk the ids, but for no more rows than it would take to sort the queue's own.
    $walk = $jobs()->select([...$columns, 'queue'])->orderBy('id', $order)->limit($total);
    $found = $total <= $limit ? [] : $walk->newQuery()->useWritePdo()->fromSub($walk, 'walk')
        ->where('queue', $name)->orderBy('id', $order)->limit($limit)->get($columns);

    return count($found) === $limit ? $found : $jobs()->where('queue', $name)->orderByRaw("id + 0 $order")->limit($limit)->get($columns);
};

/** In strict mode, MySQL and MariaDB refuse to count past what the column holds. Every poll then fails on that row. */
$blocker = function ($jobs, $due): ?int {
    [$db, $row] = [$jobs->getConnection(), $due->first(fn ($row) => in_array($row->attempts, [127, 255, 65535]))];
    if (! $row || ! in_array($db->getDriverName(), ['mysql', 'mariadb']) || ! str_contains($db->selectOne('select @@sql_mode as mode', [], false)->mode, 'STRICT')) {
        return null;
    }
    $type = array_values((array) $db->selectOne('show columns from '.$db->getQueryGrammar()->wrapTable($jobs->from)." like 'attempts'", [], false))[1];
    $most = ['tinyint' => 127, 'tinyint unsigned' => 255, 'smallint unsigned' => 65535][preg_replace('/\(\d+\)/', '', $type)] ?? null;

    return $due->firstWhere('attempts', $most ?? -1)->id ?? null;
};

$ofTable = function (string $connection, array $known, int $sample) use ($rows, $first, $blocker): array {
    $jobs = fn () => DeployerStores::jobs($connection);
    $expiry = config("queue.connections.$connection.retry_after", 60);

    return array_map(function ($name) use ($connection, $jobs, $rows, $sample, $expiry, $first, $blocker) {
        $now = time();
        $total = $jobs()->where('queue', $name)->count();
        $isDelayed = fn ($row) => $row->reserved_at === null && $row->available_at > $now;
        $head = $first($connection, $name, $total, $rows, 'asc');
        // The rest is counted in the index, and split as the newest rows are.
        $rest = count($head) < $rows ? 0 : max(0, $total - $rows);
        $tail = $rest ? $first($connection, $name, $total, min($rest, 1000), 'desc') : collect();
        if ($rest <= 1000) {
            [$head, $rest] = [$head->concat($tail->reverse())->keyBy('id')->values(), 0];
        }
        $restDelayed = (int) round($rest * count($tail->filter($isDelayed)) / max(1, count($tail)));
        $reserved = $head->whereNotNull('reserved_at');
        $due = $head->whereNull('reserved_at')->reject($isDelayed);
        $delayed = $head->filter($isDelayed);
        // Workers take the first job that is due. If none here is, they may hold any of the rest.
        $seesReserved = ! $rest || count($due);
        $payloads = fn ($some, $limit) => count($some) ? $jobs()->whereIntegerInRaw('id', $some->take($limit)->pluck('id')->all())
            ->selectRaw(DeployerStores::excerpt($jobs(), 'payload', 800))->get()->pluck('payload') : [];

        $counts = [
            'name' => $name,
            'waiting' => count($due) + $rest - $restDelayed,
            'delayed' => count($delayed) + $restDelayed,
            'overdue' => 0,
            'reserved' => $seesReserved ? count($reserved) : null,
            'expired' => count($reserved->where('reserved_at', '<=', $now - $expiry)),
            'expired_for' => count($reserved) ? max(0, $now - $expiry - $reserved->min('reserved_at')) : 0,
            'oldest_wait' => count($due) ? $now - $due->min('available_at') : ($rest > $restDelayed ? null : 0),
            'exact' => ! $rest,
            'blocked_by' => $blocker($jobs(), $head->filter(fn ($row) => $row->reserved_at ? $row->reserved_at <= $now - $expiry : ! $isDelayed($row))),
        ];

        return [
            'counts' => $counts,
            'running' => $seesReserved ? $payloads($reserved, 1000) : null,
            'waiting' => $payloads($due, $sample),
            'delayed' => $payloads($delayed, $sample),
        ];
    }, array_values(array_unique([...$known, ...DeployerQueues::names($connection)])));
};

$ofDriver = fn ($queue, array $known) => array_map(function ($name) use ($queue) {
    $splits = method_exists($queue, 'pendingSize');
    $oldest = $splits ? $queue->creationTimeOfOldestPendingJob($name) : null;

    return ['counts' => [
        'name' => $name,
        'waiting' => $waiting = (int) ($splits ? $queue->pendingSize($name) : $queue->size($name)),
        'delayed' => $splits ? (int) $queue->delayedSize($name) : null,
        'reserved' => $splits ? (int) $queue->reservedSize($name) : null,
        'oldest_wait' => $oldest ? time() - $oldest : ($waiting ? null : 0),
    ]];
}, $known);

return [
    'queues' => fn ($app, $given) => config("queue.connections.{$given['connection']}.driver") === 'database'
        ? DeployerStores::byIndex(DeployerStores::jobs($given['connection']), fn () => $ofTable($given['connection'], $given['names'], $given['sample']))
        : $ofDriver($app['queue']->connection($given['connection']), $given['names']),
];
