<?php

// Where the booted app keeps its jobs, failed jobs and locks. A store's id is the same on every host that shares it.

use Illuminate\Cache\DatabaseStore;
use Illuminate\Cache\RedisStore;
use Illuminate\Support\ConfigurationUrlParser;
use Illuminate\Support\Str;

/** Null for what only the app's own client can reach: a cluster, or Sentinel. */
$settings = function (string $name): ?array {
    $config = config("database.redis.$name") ? (new ConfigurationUrlParser)->parseConfiguration(config("database.redis.$name")) : [];
    if (! is_string($config['host'] ?? $config['path'] ?? null) || isset($config['options']['replication']) || isset($config['sentinel_service'])) {
        return null;
    }
    $prefix = $config['prefix'] ?? $config['options']['prefix'] ?? config('database.redis.options.prefix');
    $config = array_merge($config, config('database.redis.options', []), $config['options'] ?? []);
    preg_match('~^(?:(\w+)://)?(.*)$~', $config['host'] ?? '', $address);
    $scheme = $address[1] ?: (in_array($config['driver'] ?? '', ['tcp', 'tls']) ? $config['driver'] : $config['scheme'] ?? 'tcp');
    $context = $config['context'] ?? [];
    $password = $config['password'] ?? null;
    $credentials = is_array($password) ? $password : ($password ? [$config['username'] ?? '', $password] : []);

    return [
        'name' => $name,
        'socket' => $scheme === 'unix' ? $config['path'] ?? $address[2] : (str_starts_with($address[2], '/') ? $address[2] : null),
        'host' => trim($address[2], '[]'),
        'port' => (int) ($config['port'] ?? 6379),
        'tls' => in_array($scheme, ['tls', 'ssl', 'rediss']) ? (object) ($context['stream'] ?? $context['ssl'] ?? $config['ssl'] ?? $context) : null,
        'credentials' => array_values(array_filter(array_map('strval', $credentials), 'strlen')),
        'database' => (int) ($config['database'] ?? 0),
        'prefix' => (string) $prefix,
    ];
};

/** The agent connects by the `settings`. Without any, the server that holds one fixed key stands for the store. */
$redis = function ($app, ?string $name) use ($settings): array {
    $name = $name ?: 'default';
    if ($found = $settings($name)) {
        return ['id' => '', 'settings' => $found];
    }
    try {
        [$key, $info] = $app['redis']->connection($name)->eval("return {KEYS[1], tostring(redis.pcall('info', 'server'))}", 1, '-') ?: [null, null];
        if ($key === null) {
            throw new RuntimeException("Redis refused a command: {$app['redis']->connection($name)->client()->getLastError()}");
        }
    } catch (Throwable $error) {
        return ['id' => '', 'error' => $error->getMessage()];
    }
    $config = config("database.redis.$name") ?? config("database.redis.clusters.$name");
    $server = preg_match('/run_id:(\w+)/', $info, $run) ? $run[1] : md5(json_encode($config));
    $database = $config['database'] ?? $config['options']['parameters']['database'] ?? config('database.redis.options.parameters.database', 0);
    $prefix = substr($key, 0, -1);

    return ['id' => "redis:$server/$database/$prefix", 'redis' => $name, 'through_app' => true, 'prefix' => $prefix];
};

$table = function ($app, ?string $connection, string $table): array {
    try {
        $db = $app['db']->connection($connection);
        if ($db->getDriverName() === 'pgsql') {
            // The name is resolved as a query's would be. hasTable() looks in one schema, or in all, by Laravel's version.
            $found = $db->selectOne(
                "select extract(epoch from pg_postmaster_start_time()) || '/' || current_database() as db, to_regclass(?)::oid as oid",
                [$db->getQueryGrammar()->wrapTable($table)],
                false
            );

            return ['id' => "database:$found->db/".($found->oid ?? $table), 'table' => $table, 'missing' => ! $found->oid];
        }
        $server = in_array($db->getDriverName(), ['mysql', 'mariadb']) ? "select concat(@@hostname, ':', @@port) as id" : null;
        $where = $server ? $db->selectOne($server, [], false)->id : ($db->getConfig('host') ?: '@host');

        return [
            'id' => "database:$where/{$db->getDatabaseName()}/{$db->getTablePrefix()}$table",
            'table' => $table,
            'missing' => ! $db->getSchemaBuilder()->hasTable($table),
        ];
    } catch (Throwable $error) {
        return ['id' => '', 'error' => $error->getMessage()];
    }
};

$connection = function ($app, array $config) use ($redis, $table): array {
    $driver = $config['driver'] ?? 'null';
    if ($driver === 'redis') {
        $store = $redis($app, $config['connection'] ?? null);
    } elseif ($driver === 'database') {
        $store = $table($app, $config['connection'] ?? null, $config['table']);
    } else {
        $store = ['id' => "$driver:".md5(json_encode(array_diff_key($config, array_flip(['queue', 'retry_after', 'key', 'secret']))))];
    }

    return $store + [
        'driver' => $driver,
        'queue' => (string) ($config['queue'] ?? 'default'),
        'retry_after' => $config['retry_after'] ?? (in_array($driver, ['redis', 'database']) ? 60 : null),
    ];
};

$failed = function ($app) use ($table): array {
    $driver = config('queue.failed.driver', 'database') ?? 'null';
    if ($place = DeployerStores::failedJobsPlace()) {
        return ['driver' => 'database'] + $table($app, ...$place);
    }

    return ['driver' => $driver, 'id' => $driver === 'file' ? 'file:@host' : $driver];
};

$locks = function ($app) use ($redis, $table): array {
    $config = config('cache.stores.'.config('cache.default'));
    $store = in_array($config['driver'] ?? '', ['redis', 'database']) ? $app['cache']->getStore() : null;
    if ($store instanceof RedisStore) {
        return ['driver' => 'redis', 'key_prefix' => $store->getPrefix()] + $redis($app, DeployerStores::locksPlace()[0]);
    }
    if ($store instanceof DatabaseStore) {
        return ['driver' => 'database'] + $table($app, ...DeployerStores::locksPlace());
    }

    return ['driver' => $config['driver'] ?? 'null', 'id' => ''];
};

$logs = function (?string $name) use (&$logs): array {
    $channel = config("logging.channels.$name", []);
    switch ($channel['driver'] ?? '') {
        case 'stack':
            return array_merge(...array_map($logs, is_string($channel['channels']) ? explode(',', $channel['channels']) : array_values($channel['channels'])));
        case 'single':
            return [$channel['path']];
        case 'daily':
            return [preg_replace('~(\.[^./]+)?$~', '-'.date('Y-m-d').'$1', $channel['path'], 1)];
        default:
            return [];
    }
};

return [
    'describe' => fn ($app) => [
        'connections' => (object) array_map(fn ($config) => $connection($app, $config), config('queue.connections', [])),
        'failed' => $failed($app),
        'locks' => $locks($app),
        'environment' => $app->environment(),
        'down' => rescue(fn () => $app->isDownForMaintenance(), false, false),
        'can_pause' => method_exists($app['queue'], 'isPaused'),
        'cache_path' => config('cache.stores.'.config('cache.default').'.path'),
        'config_cache' => $app->configurationIsCached() ? $app->getCachedConfigPath() : null,
        'logs' => $logs(config('logging.default')),
    ],

    'failed' => $failed,

    // The longest that a job may run under Horizon, or null for an app without it.
    'horizon_timeout' => function () {
        $plans = collect(config('horizon.environments', []))->filter(fn ($plan, $name) => Str::is($name, config('horizon.env') ?? config('app.env')));
        $supervisors = array_replace_recursive(config('horizon.defaults', []), $plans->first() ?? []);

        return config('horizon') ? max([0, ...array_values(array_map(fn ($options) => $options['timeout'] ?? 60, $supervisors))]) : null;
    },

    'logs' => fn () => $logs(config('logging.default')),
];
