<?php

// What the booted app knows about itself.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Foundation\Http\MaintenanceModeBypassCookie;
use Illuminate\Http\Request;
use Illuminate\Support\ConfigurationUrlParser;

$sqliteFiles = function ($app): object {
    $files = [];
    foreach (config('database.connections', []) as $name => $connection) {
        $connection = (new ConfigurationUrlParser)->parseConfiguration($connection);
        $path = (string) ($connection['database'] ?? '');
        if (($connection['driver'] ?? '') === 'sqlite' && $path !== '' && ! preg_match('/^:memory:|^file:/', $path)) {
            $files[$name] = $path[0] === '/' ? $path : $app->basePath($path);
        }
    }

    return (object) $files;
};

$isRouted = function ($app, string $path): bool {
    try {
        return $app['router']->getRoutes()->match(Request::create(rtrim(config('app.url'), '/').$path))->uri() === (trim($path, '/') ?: '/');
    } catch (Throwable $notFound) {
        return false;
    }
};

$reach = function (string $what, callable $attempt) {
    try {
        $attempt();
    } catch (DeployerFailure $error) {
        throw $error;
    } catch (Throwable $error) {
        throw new DeployerFailure("The release cannot reach its $what.", "Check that it is running, and its settings in .env.", $error);
    }
};

return [
    'facts' => fn ($app) => [
        'laravel' => $app->version(),
        'pcntl' => function_exists('pcntl_signal'),
        'url' => (string) config('app.url'),
        'database' => config('database.default'),
        'sqlite' => $sqliteFiles($app),
        'cache_driver' => DeployerStores::cacheConfig()['driver'] ?? 'null',
        'queue' => config('queue.default'),
        'queues' => (object) array_map(fn ($connection) => [
            'driver' => $connection['driver'] ?? null,
            'queue' => is_scalar($connection['queue'] ?? null) ? $connection['queue'] : 'default',
            'retry_after' => isset($connection['retry_after']) ? (float) $connection['retry_after'] : null,
            'block_for' => isset($connection['block_for']) ? (float) $connection['block_for'] : null,
            'members' => ($connection['driver'] ?? '') === 'failover' ? array_values($connection['connections'] ?? []) : [],
        ], config('queue.connections', [])),
        'restartable' => (bool) (Illuminate\Queue\Worker::$restartable ?? true),
        'fast_termination' => (bool) config('horizon.fast_termination'),
    ],

    'routed' => fn ($app, $given) => array_values(array_filter($given['paths'], fn ($path) => $isRouted($app, $path))),

    // Null when the site is up. Otherwise what `down` was given, and the cookie that lets a visitor in.
    'down' => function ($app) {
        if (! $app->isDownForMaintenance()) {
            return null;
        }
        $data = method_exists($app, 'maintenanceMode')
            ? $app->maintenanceMode()->data() : json_decode(file_get_contents(storage_path('framework/down')), true);
        $secret = $data['secret'] ?? null;

        return [
            'secret' => $secret,
            'retry' => $data['retry'] ?? null,
            'cookie' => $secret ? rawurlencode(MaintenanceModeBypassCookie::create($secret)->getValue()) : null,
        ];
    },

    // With `tables` false, a store in the database is left alone: a pending migration may be about to create it.
    'trial' => function ($app, $given) use ($reach) {
        foreach (array_filter(['artisan', 'public/index.php'], 'is_file') as $entry) {
            try {
                token_get_all(file_get_contents($entry), TOKEN_PARSE);
            } catch (ParseError $error) {
                throw new DeployerFailure("$entry has a syntax error on line {$error->getLine()}: {$error->getMessage()}");
            }
        }
        // /up has no web middleware, so it answers 200 while every page fails for want of a key.
        if ($given['services'] && $app->bound('encrypter')) {
            try {
                $app->make('encrypter');
            } catch (Throwable $error) {
                $fix = 'Set APP_KEY in .env to what `php artisan key:generate --show` prints.';
                throw new DeployerFailure('The release cannot encrypt: APP_KEY is missing or not valid.', $fix, $error);
            }
        }
        if ($given['database']) {
            $reach('database', fn () => $app['db']->connection()->getPdo());
        }
        $usable = fn ($driver) => $given['services'] && ($given['tables'] || $driver !== 'database');
        $stores = DeployerStores::cacheConfig()['stores'] ?? [config('cache.default')]; // A failover has several.
        if (collect($stores)->every(fn ($name) => $usable(config("cache.stores.$name.driver")))) {
            $reach('cache', fn () => $app['cache']->get('illuminate:queue:restart'));
        }
        $queues = DeployerQueues::members(config('queue.default'));
        if (collect($queues)->every(fn ($name) => $usable(config("queue.connections.$name.driver")))) {
            $reach('queue', fn () => DeployerQueues::reachAny($queues));
        }
    },

    // The first of these pages that meets a database error, as a visitor would, and that error.
    'broken_page' => function ($app, $given) {
        $kernel = $app->make(Illuminate\Contracts\Http\Kernel::class);
        foreach ($given['urls'] as $url) {
            $response = $kernel->handle(Request::create($url, 'GET', [], array_filter(['laravel_maintenance' => $given['cookie']])));
            for ($error = $response->exception ?? null; $error; $error = $error->getPrevious()) {
                if ($error instanceof PDOException) {
                    return ['path' => parse_url($url, PHP_URL_PATH), 'error' => $error->getMessage()];
                }
            }
        }

        return null;
    },

    'artisan' => function ($app, $given) {
        $kernel = $app->make(Kernel::class);
        $code = $kernel->call($given['command'], $given['parameters']);
        $output = $kernel->output();
        if ($code !== 0) {
            throw new DeployerFailure("artisan {$given['command']} failed with exit code $code: ".trim($output));
        }

        return $output;
    },
];
