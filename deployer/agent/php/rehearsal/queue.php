<?php

// The classes that waiting jobs name, and a worker that takes none of them. No payload is ever unserialized.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Queue\DatabaseQueue;
use Illuminate\Queue\RedisQueue;
use Illuminate\Queue\Worker;
use Illuminate\Support\Arr;

/** The job's own class, and those inside it: a listener, a mailable, a model, the rest of a chain. */
$namesIn = function (string $payload): array {
    $job = json_decode($payload, true);
    $command = $job['data']['command'] ?? '';
    preg_match_all('/(?:\b[OCE]|"class";s):\d+:"([^":]+)/', is_string($command) ? $command : '', $inner);
    $names = [$job['data']['commandName'] ?? null, $job['displayName'] ?? null, $job['job'] ?? null, ...$inner[1]];

    return array_unique(preg_filter('/^\\\\?([\w\x80-\xff]+(?:\\\\[\w\x80-\xff]+)*)(@\w+)?$/D', '$1', array_filter($names, 'is_string')));
};

/** Each holder of jobs, as its size and a function that reads the next few, from its two ends in turn. */
$holders = function ($queue, string $connection, array $names): Generator {
    if ($queue instanceof DatabaseQueue) {
        $jobs = fn () => DeployerStores::jobs($connection);
        [$low, $high, $turn] = [(int) $jobs()->min('id'), (int) $jobs()->max('id'), 0];
        // Counting would read the whole table, so the size is only a bound.
        yield [$high ? $high - $low + 1 : 0, function (int $count) use ($jobs, &$low, &$high, &$turn) {
            $isNewest = $turn++ % 2;
            $rows = DeployerStores::byIndex($jobs(), fn ($table) => $table->whereBetween('id', [$low, $high])->orderBy('id', $isNewest ? 'desc' : 'asc')->limit($count)->pluck('payload', 'id')->all());
            $rows && ($isNewest ? $high = array_key_last($rows) - 1 : $low = array_key_last($rows) + 1);

            return $rows;
        }];
    }
    $named = $queue instanceof RedisQueue ? array_combine(array_map(fn ($name) => DeployerStores::queueKey($queue, $name), $names), $names) : [];
    foreach ($named as $name) {
        $sizes = DeployerRedis::runOnQueue($queue, $name, "return {redis.call('llen', KEYS[1]), redis.call('zcard', KEYS[2]), redis.call('zcard', KEYS[3])}");
        foreach (array_filter($sizes) as $index => $size) {
            $ends = (object) ['low' => 0, 'high' => $size - 1, 'turn' => 0];
            yield [$size, function (int $count) use ($queue, $name, $index, $ends) {
                if (($count = min($count, $ends->high - $ends->low + 1)) < 1) {
                    return [];
                }
                $from = $ends->turn++ % 2 ? ($ends->high -= $count) + 1 : ($ends->low += $count) - $count;
                $script = sprintf("return redis.call('%s', KEYS[%d], %d, %d)", $index ? 'zrange' : 'lrange', $index + 1, $from, $from + $count - 1);

                return DeployerRedis::runOnQueue($queue, $name, $script);
            }];
        }
    }
};

/** A poll of an empty queue may write nothing. Returns what undoes it. */
$write = function ($queue, string $connection, string $name): Closure {
    if ($queue instanceof DatabaseQueue) {
        DeployerStores::jobs($connection)->where('id', -1)->update(['attempts' => 0]);

        return fn () => null;
    }
    // The token also ends the wait of a connection that has `block_for`.
    $key = DeployerStores::queueKey($queue, $name).':notify';
    DeployerRedis::run($queue->getConnection(), "return {redis.call('rpush', KEYS[1], 1), redis.call('expire', KEYS[1], 60)}", [$key]);

    return fn () => DeployerRedis::run($queue->getConnection(), "return {redis.call('del', KEYS[1])}", [$key]);
};

return [
    // `queues` are known to be read. With `everywhere`, Redis is searched for others.
    'waiting' => function ($app, $given) use ($holders, $namesIn) {
        $queue = $app['queue']->connection($connection = $given['connection']);
        $names = [...$given['queues'], ...($given['everywhere'] && $queue instanceof RedisQueue ? DeployerQueues::names($connection) : [])];
        foreach (DeployerQueues::horizonSupervisors((string) (config('horizon.env') ?? config('app.env'))) ?? [] as $supervisor) {
            $names = [...$names, ...(($supervisor['connection'] ?? '') === $connection ? explode(',', implode(',', Arr::wrap($supervisor['queue'] ?? 'default'))) : [])];
        }
        $left = array_map(fn ($holder) => [...$holder, 1], iterator_to_array($holders($queue, $connection, $names), false));
        [$classes, $read, $deadline] = [[], 0, microtime(true) + $given['seconds']];
        // By turns, so that one long queue does not hide the others.
        while ($left && $read < $given['most'] && microtime(true) < $deadline) {
            foreach ($left as $index => [$size, $next, $count]) {
                $payloads = $next($count);
                foreach ($payloads as $payload) {
                    foreach ($namesIn($payload) as $name) {
                        $classes[$name] = ($classes[$name] ?? 0) + 1;
                    }
                }
                $read += count($payloads);
                // About a megabyte at a time: Redis serves nobody else meanwhile.
                $left[$index] = [$size - count($payloads), $next, max(1, min(500, $count * 8, intdiv(1 << 20, max([1, ...array_map('strlen', array_values($payloads))]))))];
                if (! $payloads || count($payloads) >= $size) {
                    unset($left[$index]);
                }
            }
        }

        return ['classes' => (object) $classes, 'read' => $read, 'unread' => array_sum(array_column($left, 0))];
    },

    // Laravel's own worker, for one turn, on a queue that nobody fills. Other drivers would create that queue, or refuse it.
    'work' => function ($app, $given) use ($write) {
        // The braces are a Redis cluster's hash tag.
        [$name, $hasPolled, $error] = ['{deployer-rehearsal-'.bin2hex(random_bytes(8)).'}', false, null];
        $queue = $app['queue']->connection($given['connection']);
        Worker::popUsing($name, function ($pop) use ($queue, $given, $name, $write, &$hasPolled, &$error) {
            $hasPolled = true;
            try {
                if ($queue instanceof RedisQueue || $queue instanceof DatabaseQueue) {
                    $undo = $write($queue, $given['connection'], $name);
                    $pop($name);
                    $undo();
                }
            } catch (Throwable $thrown) {
                $error = $thrown;
            }
        });
        $options = ['--name' => $name, '--queue' => $name, '--stop-when-empty' => true, '--force' => true, '--sleep' => 0, '--max-time' => 1, '--memory' => 1 << 20];
        $app->make(Kernel::class)->call('queue:work', ['connection' => $given['connection']] + $options);

        return $error ? throw $error : $hasPolled;
    },
];
