<?php

use Illuminate\Support\Str;

$redis = [
    'url' => env('REDIS_URL'),
    'host' => env('REDIS_HOST', '127.0.0.1'),
    'port' => env('REDIS_PORT', '6379'),
    'username' => env('REDIS_USERNAME'),
    'password' => env('REDIS_PASSWORD'),
];
$nodes = array_map(fn ($port) => ['port' => $port] + $redis, array_filter(explode(',', env('REDIS_CLUSTER_PORTS', ''))));
$connection = fn ($database) => env('REDIS_SENTINEL')
    ? [env('REDIS_SENTINEL'), 'options' => ['replication' => 'sentinel', 'service' => 'lab', 'parameters' => ['database' => $database]]]
    : $redis + ['database' => $database];

return [
    'default' => env('DB_CONNECTION', 'sqlite'),
    'migrations' => 'migrations',
    'connections' => [
        'sqlite' => [
            'driver' => 'sqlite',
            'database' => env('DB_DATABASE', database_path('database.sqlite')),
            'prefix' => '',
        ],
        'mysql' => [
            'driver' => 'mysql',
            'host' => env('DB_HOST', '127.0.0.1'),
            'port' => env('DB_PORT', '3306'),
            'database' => env('DB_DATABASE', 'app'),
            'username' => env('DB_USERNAME', 'app'),
            'password' => env('DB_PASSWORD', ''),
            'charset' => 'utf8mb4',
            'collation' => 'utf8mb4_unicode_ci',
            'prefix' => '',
            'strict' => true,
        ],
        'pgsql' => [
            'driver' => 'pgsql',
            'host' => env('DB_HOST', '127.0.0.1'),
            'port' => env('DB_PORT', '5432'),
            'database' => env('DB_DATABASE', 'app'),
            'username' => env('DB_USERNAME', 'app'),
            'password' => env('DB_PASSWORD', ''),
            'charset' => 'utf8',
            'prefix' => env('DB_PREFIX', ''),
            // Laravel 8 reads the first, and later versions the second.
            'schema' => env('DB_SCHEMA', 'public'),
            'search_path' => env('DB_SCHEMA', 'public'),
        ],
    ],
    'redis' => [
        'client' => env('REDIS_CLIENT', 'phpredis'),
        'options' => [
            'prefix' => env('REDIS_PREFIX', Str::slug(env('APP_NAME', 'laravel'), '_').'_database_'),
        ] + ($nodes ? ['cluster' => 'redis'] : []),
    ] + ($nodes ? ['clusters' => ['default' => $nodes, 'cache' => $nodes]] : [
        'default' => $connection(env('REDIS_DB', '0')),
        'cache' => $connection(env('REDIS_CACHE_DB', '1')),
    ]),
];
