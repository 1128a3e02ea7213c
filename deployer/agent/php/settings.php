<?php

// What a change of settings can cost: the jobs that wait, and whatever was encrypted.

use Illuminate\Encryption\Encrypter;
use Illuminate\Queue\DatabaseQueue;
use Illuminate\Queue\RedisQueue;
use Illuminate\Support\Arr;
use Illuminate\Support\ConfigurationUrlParser;

/** Where a queue connection keeps its jobs, leaving out the credentials: a new password moves nothing. */
$place = function (array $queue): object {
    $driver = $queue['driver'] ?? '';
    $name = $queue['connection'] ?? ($driver === 'redis' ? 'default' : config('database.default'));
    $store = match ($driver) {
        'redis' => DeployerRedis::config($name),
        'database' => (new ConfigurationUrlParser)->parseConfiguration(config("database.connections.$name") ?? []),
        default => [],
    };
    $store = ($store['write'] ?? []) + $store;
    $place = Arr::only($store, ['host', 'port', 'path', 'unix_socket', 'database', 'schema', 'search_path', 'prefix'])
        + Arr::only($queue, ['driver', 'table', 'host', 'region', 'prefix', 'suffix']);
    if ($driver === 'redis') {
        $place['prefix'] ??= $store['options']['prefix'] ?? config('database.redis.options.prefix');
    }
    // A SQLite file is named by way of the release.
    if (($store['driver'] ?? '') === 'sqlite') {
        clearstatcache(true);
        $place['database'] = realpath((string) $store['database']);
    }
    $place = array_filter($place, fn ($part) => $part !== null && $part !== '');

    return (object) array_map(fn ($part) => is_scalar($part) ? (string) $part : json_encode($part), $place);
};

/** How many jobs a queue holds, and the payloads of the newest. */
$held = function ($queue, string $connection, string $name): array {
    if ($queue instanceof RedisQueue) {
        $sample = "return {redis.call('lrange', KEYS[1], -20, -1), redis.call('zrange', KEYS[2], -20, -1), redis.call('zrange', KEYS[3], -20, -1)}";
        $payloads = array_merge(...DeployerRedis::runOnQueue($queue, $name, $sample));
    } elseif ($queue instanceof DatabaseQueue) {
        $payloads = DeployerStores::jobs($connection)->where('queue', $name)->orderByDesc('id')->limit(20)->pluck('payload')->all();
    }

    return [(int) $queue->size($name), $payloads ?? []];
};

return [
    'queues' => fn () => [
        'default' => (string) config('queue.default'),
        'connections' => (object) array_map(fn ($queue) => [
            // A connection that nothing uses may be set up wrongly.
            'place' => rescue(fn () => $place($queue), (object) [], false),
            'queue' => is_string($queue['queue'] ?? null) ? $queue['queue'] : 'default',
            'members' => ($queue['driver'] ?? '') === 'failover' ? array_values($queue['connections'] ?? []) : [],
        ], array_filter(config('queue.connections', []), 'is_array')),
    ],

    // For each queue that has jobs: how many, and the ids of some. With `all`, also the queues that were not named.
    'waiting' => function ($app, $given) use ($held) {
        $queue = $app['queue']->connection($given['connection']);
        try {
            $others = $given['all'] ? DeployerQueues::names($given['connection']) : [];
        } catch (Throwable $unlisted) { // The named queues may still show that jobs would be lost.
            $others = [];
        }
        $waiting = [];
        foreach (array_unique([...$given['queues'], ...$others]) as $name) {
            [$count, $payloads] = $held($queue, $given['connection'], $name);
            if ($count) {
                $waiting[$name] = ['count' => $count, 'ids' => array_map(fn ($job) => json_decode($job, true)['uuid'] ?? md5($job), $payloads)];
            }
        }

        return $waiting || ! isset($unlisted) ? (object) $waiting : throw $unlisted;
    },

    // Null without a valid key. `config` names the cached config of a release that cannot be asked itself.
    'encrypt' => fn ($app, $given) => rescue(function () use ($app, $given) {
        if (! $given['config']) {
            return $app['encrypter']->encrypt('probe');
        }
        ['key' => $key, 'cipher' => $cipher] = (require $given['config'])['app'];

        return (new Encrypter(str_starts_with($key, 'base64:') ? base64_decode(substr($key, 7)) : $key, $cipher))->encrypt('probe');
    }, null, false),

    'can_decrypt' => fn ($app, $given) => rescue(fn () => $app['encrypter']->decrypt($given['payload']), null, false) === 'probe',

    'is_migrated' => fn ($app) => $app['migrator']->repositoryExists() || ! glob($app->databasePath('migrations/*.php')),

    'migrations_ran' => fn ($app) => $app['migrator']->getRepository()->getRan(),

    // The settings that this release's own parser finds.
    'names' => fn ($app) => array_keys(Dotenv\Dotenv::createArrayBacked($app->environmentPath(), $app->environmentFile())->load()),
];
