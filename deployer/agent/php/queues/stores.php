<?php

// Where the booted app keeps its jobs, failed jobs and locks. A store's id is the same on every host that shares it.

use Illuminate\Cache\DatabaseStore;
use Illuminate\Cache\RedisStore;
use Illuminate\Queue\Worker;

/** phpredis would wait a minute for a server that is silent, and a stock config names one that may never have been set up. */
$connect = function ($app, string $name) {
    $usual = ini_set('default_socket_timeout', '3');
    try {
        $redis = $app['redis']->connection($name);
    } finally {
        ini_set('default_socket_timeout', $usual);
    }
    if ($redis->client() instanceof Redis) {
        $redis->client()->setOption(Redis::OPT_READ_TIMEOUT, 15);
    }

    return $redis;
};

/** The server that holds one fixed key stands for the store. */
$redis = function ($app, ?string $name, string $host) use ($connect): array {
    $name = $name ?: 'default';
    try {
        $config = DeployerRedis::config($name);
        $server = $config['host'] ?? $config['path'] ?? '';
        $address = $server === '' || $server[0] === '/' ? $server : "$server:".($config['port'] ?? 6379);
        [$key, $info] = DeployerRedis::run($connect($app, $name), "return {KEYS[1], tostring(redis.pcall('info', 'server'))}", ['-']);
    } catch (Throwable $error) {
        $app['redis']->purge($name); // So that `watch` connects anew.

        return ['id' => '', 'error' => (empty($address) ? '' : "Redis at $address: ").rtrim($error->getMessage(), '.').'.'];
    }
    $isLocal = preg_match('~^(\w+://)?(/|(127\.0\.0\.1|localhost|\[?::1]?)$)~', $server);
    $server = preg_match('/run_id:(\w+)/', $info, $run) ? $run[1] : ($isLocal ? $host : '').'/'.($address ?: md5(json_encode($config)));
    $database = $config['database'] ?? $config['options']['parameters']['database'] ?? config('database.redis.options.parameters.database', 0);

    return ['id' => "redis:$server/$database/".substr($key, 0, -1)];
};

$table = function ($app, string $host, ?string $connection, string $table): array {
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
        $where = $server ? $db->selectOne($server, [], false)->id : ($db->getConfig('host') ?: $host);

        return [
            'id' => "database:$where/{$db->getDatabaseName()}/{$db->getTablePrefix()}$table",
            'table' => $table,
            'missing' => ! $db->getSchemaBuilder()->hasTable($table),
            'is_sqlite' => $db->getDriverName() === 'sqlite',
        ];
    } catch (Throwable $error) {
        return ['id' => '', 'error' => $error->getMessage()];
    }
};

/** A job is reserved by a script, as it is, and deleted by a command, for which phpredis packs it first. */
$packing = function ($client): string {
    $options = $client instanceof Redis || $client instanceof RedisCluster
        ? ['serializer' => Redis::OPT_SERIALIZER, 'compression' => Redis::OPT_COMPRESSION] : [];

    return implode(' and ', array_keys(array_filter($options, fn ($option) => $client->getOption($option))));
};

$connection = function ($app, $config, string $host) use ($redis, $table, $packing): array {
    $driver = $config['driver'] ?? null;
    if (! is_string($driver) || ($driver === 'database' && ! isset($config['table']))) {
        return ['driver' => 'unknown', 'error' => 'config/queue.php gives it no '.(is_string($driver) ? 'table.' : 'driver.')];
    }
    if ($driver === 'redis') {
        $store = $redis($app, $config['connection'] ?? null, $host);
        $store['packs_with'] = $store['id'] ? $packing($app['redis']->connection($config['connection'] ?? null)->client()) : '';
    } elseif ($driver === 'database') {
        $store = $table($app, $host, $config['connection'] ?? null, $config['table']);
    } else {
        $store = ['id' => "$driver:".md5(json_encode(array_diff_key($config, array_flip(['queue', 'retry_after', 'key', 'secret']))))];
    }

    return $store + [
        'driver' => $driver,
        'queue' => is_scalar($config['queue'] ?? null) ? (string) $config['queue'] : 'default',
        'retry_after' => (float) ($config['retry_after'] ?? (in_array($driver, ['redis', 'database']) ? 60 : 0)) ?: null,
    ];
};

$failed = function ($app, string $host) use ($table): array {
    $driver = config('queue.failed.driver', 'database') ?? 'null';
    if ($place = DeployerStores::failedJobsPlace()) {
        return ['driver' => 'database'] + $table($app, $host, ...$place);
    }

    return ['driver' => $driver, 'id' => $driver === 'file' ? "file:$host" : $driver];
};

$locks = function ($app, string $host) use ($redis, $table): array {
    $config = DeployerStores::cacheConfig();
    $store = in_array($config['driver'] ?? '', ['redis', 'database']) ? $app['cache']->getStore() : null;
    if ($store instanceof RedisStore) {
        return ['driver' => 'redis'] + $redis($app, DeployerStores::locksPlace()[0], $host);
    }
    if ($store instanceof DatabaseStore) {
        return ['driver' => 'database'] + $table($app, $host, ...DeployerStores::locksPlace());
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

/** Laravel heeds transaction_mode from 12.26, and only on PHP 8.4. */
$sqliteWaits = fn ($app) => PHP_VERSION_ID >= 80400 && version_compare($app->version(), '12.26', '>=') && in_array(
    strtoupper((string) config('database.connections.'.(config('queue.connections.'.config('queue.default').'.connection') ?: config('database.default')).'.transaction_mode')),
    ['IMMEDIATE', 'EXCLUSIVE']
);

$maintenance = function ($app): array {
    try {
        return ['down' => $app->isDownForMaintenance()];
    } catch (Throwable $error) {
        return ['down_error' => $error->getMessage()];
    }
};

return [
    'describe' => fn ($app, $given) => [
        'default' => config('queue.default'),
        'connections' => (object) array_map(fn ($config) => $connection($app, $config, $given['host']), config('queue.connections', [])),
        'failed' => $failed($app, $given['host']),
        'locks' => $locks($app, $given['host']),
        'environment' => $app->environment(),
        'debug' => config('app.debug'),
        'sqlite_waits' => $sqliteWaits($app),
        'can_pause' => DeployerQueues::hasPauses(),
        'cache_path' => DeployerStores::cacheConfig()['path'] ?? null,
        'config_cache' => $app->configurationIsCached() ? $app->getCachedConfigPath() : null,
        'logs' => $logs(config('logging.default')),
    ] + $maintenance($app),

    'failed' => fn ($app, $given) => $failed($app, $given['host']),

    'may_pause' => fn () => DeployerQueues::hasPauses() && (Worker::$pausable ?? true),

    // The longest that a job may run under Horizon, or null for an app without it.
    'horizon_timeout' => function () {
        $supervisors = DeployerQueues::horizonSupervisors((string) (config('horizon.env') ?? config('app.env'))) ?? config('horizon.defaults', []);

        return config('horizon') ? max([0, ...array_values(array_map(fn ($options) => $options['timeout'] ?? 60, $supervisors))]) : null;
    },

    'logs' => fn () => $logs(config('logging.default')),

    'time_zone' => fn () => date_default_timezone_get(),
];
