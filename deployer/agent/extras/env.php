<?php

// Where the app's jobs wait, leaving out the credentials: a new password moves nothing.

use Illuminate\Support\Arr;
use Illuminate\Support\ConfigurationUrlParser;

return [
    'queue' => function ($app) {
        $queue = config('queue.connections.'.config('queue.default'), []);
        $name = $queue['connection'] ?? null;
        $store = [
            'redis' => config('database.redis.'.($name ?? 'default'), []),
            'database' => config('database.connections.'.($name ?? config('database.default')), []),
        ][$queue['driver'] ?? ''] ?? [];
        $store = (new ConfigurationUrlParser)->parseConfiguration($store);
        $place = Arr::only($store, ['host', 'port', 'database']) + Arr::only($queue, ['driver', 'queue', 'table', 'host', 'prefix', 'suffix']);
        if (($queue['driver'] ?? '') === 'redis') {
            $place['prefix'] = $store['prefix'] ?? $store['options']['prefix'] ?? config('database.redis.options.prefix');
        }
        // A SQLite file is named by way of the release.
        if (($store['driver'] ?? '') === 'sqlite') {
            $place['database'] = realpath($store['database']);
        }

        return (object) array_map('json_encode', array_map(fn ($part) => is_scalar($part) ? (string) $part : $part, $place));
    },
];
