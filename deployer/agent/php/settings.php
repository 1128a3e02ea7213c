<?php

// Where the app's settings put its files and its jobs, and what they can decrypt.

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

$paths = fn (string $settings, string $driver, string $key) => collect(config($settings))->where('driver', $driver)->pluck($key)
    ->filter(fn ($path) => is_string($path) && $path !== '');

return [
    'places' => fn () => [
        'disks' => $paths('filesystems.disks', 'local', 'root')->all(),
        'caches' => $paths('cache.stores', 'file', 'path')->push(config('view.compiled'))->filter()->all(),
    ],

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
        $table = config("queue.connections.{$given['connection']}.table");
        if ($queue instanceof DatabaseQueue && ! $queue->getDatabase()->getSchemaBuilder()->hasTable($table)) {
            return (object) [];
        }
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

    // From now on, answer for the release that this cached config is from.
    'take_config' => function ($app, $given) {
        config(Arr::only(require $given['path'], ['app', 'queue', 'database']));
        array_map([$app, 'forgetInstance'], ['encrypter', 'queue', 'redis', 'db']);
    },

    // Null without a valid key.
    'encrypt' => fn ($app) => rescue(fn () => $app['encrypter']->encrypt('probe'), null, false),

    'can_decrypt' => fn ($app, $given) => rescue(fn () => $app['encrypter']->decrypt($given['payload']), null, false) === 'probe',

    'is_migrated' => fn ($app) => $app['migrator']->repositoryExists() || ! glob($app->databasePath('migrations/*.php')),

    'migrations_ran' => fn ($app) => $app['migrator']->getRepository()->getRan(),

    // The settings that this release's own parser finds.
    'names' => fn ($app) => array_keys(Dotenv\Dotenv::createArrayBacked($app->environmentPath(), $app->environmentFile())->load()),
];
