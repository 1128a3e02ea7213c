<?php

// The app's scheduled tasks. It runs none of them, and none of their filters. A cache that is down is a finding of its own.

use Cron\CronExpression;
use Illuminate\Cache\FileStore;
use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Contracts\Console\Kernel;

/** Read where each store keeps it. The mutex's own exists() takes the lock for a moment, in which the task would be skipped. */
$lockOwner = function ($app, $task): string {
    $name = $task->mutex->store ?? config('cache.default');
    $name = config("cache.stores.$name.stores.0", $name); // Of a failover.
    [$config, $store, $key] = [config("cache.stores.$name"), $app['cache']->store($name)->getStore(), $task->mutexName()];
    $inLock = fn () => match ($config['driver']) {
        'redis' => $store->lockConnection()->get($store->getPrefix().$key),
        'database' => DeployerStores::locks($config)->where('key', $store->getPrefix().$key)->where('expiration', '>', time())->value('owner'),
        'file' => current(array_filter((new FileStore($app['files'], $config['lock_path'] ?? $config['path']))->many([$key, "file-store-lock:$key"]))),
        default => null,
    };

    // Laravel 8 keeps it as an entry of the cache, and may have no table for locks.
    return (string) (rescue($inLock, null, false) ?: $store->get($key));
};

/** The next day on which a change of the clocks skips or repeats the time of a task that runs at fixed hours. */
$clockChange = function ($task): string {
    $cron = new CronExpression($task->expression);
    $zone = $task->timezone instanceof DateTimeZone ? $task->timezone : new DateTimeZone($task->timezone ?: date_default_timezone_get());
    $changes = str_starts_with((string) $cron->getExpression(CronExpression::HOUR), '*') ? [] : ($zone->getTransitions(time(), time() + 366 * 86400) ?: []);
    for ($index = 1; $index < count($changes); $index++) {
        [$at, $before, $after] = [$changes[$index]['ts'], $changes[$index - 1]['offset'], $changes[$index]['offset']];
        for ($local = $at + min($before, $after); $local < $at + max($before, $after); $local += 60) {
            if ($cron->isDue(gmdate('Y-m-d H:i:s', $local), 'UTC')) {
                return ($after > $before ? 'is skipped' : 'runs twice').' on '.gmdate('Y-m-d', $local).' in '.$zone->getName();
            }
        }
    }

    return '';
};

$describe = function ($app, $task, array $commands) use ($lockOwner, $clockChange): array {
    $command = preg_match('/^\S+ [\'"]?artisan[\'"]? +([\w:-]+)(.*)/s', (string) $task->command, $words) ? $words[1] : '';
    try {
        $change = $clockChange($task);
    } catch (Throwable $invalid) {
        $error = $invalid->getMessage();
    }

    return [
        'key' => $task->mutexName().' '.$task->expression,
        'summary' => $command ? $command.$words[2] : ($task->command ?? $task->description ?? "a closure ($task->expression)"),
        'expression' => $task->expression,
        'command' => $command,
        // Artisan also takes each part of a name abbreviated.
        'is_defined' => ! $command || preg_grep('/^'.str_replace(':', '[^:]*:', $command).'/i', $commands),
        'runs_here' => $task->runsInEnvironment($app->environment()),
        'on_one_server' => $task->onOneServer,
        'in_background' => $task->runInBackground,
        'lock_owner' => $task->withoutOverlapping ? rescue(fn () => $lockOwner($app, $task), '', false) : '',
        'lock_minutes' => $task->expiresAt,
        'clock_change' => $change ?? '',
        'error' => $error ?? '',
    ];
};

return [
    'schedule' => function ($app) use ($describe) {
        $commands = array_keys($app->make(Kernel::class)->all()); // withSchedule() adds its tasks only when Artisan starts.
        $tasks = $app->make(Schedule::class)->events();
        $store = $tasks[0]->mutex->store ?? config('cache.default');

        return [
            'tasks' => array_map(fn ($task) => $describe($app, $task, $commands), $tasks),
            'lock_driver' => config("cache.stores.$store.driver"),
            'has_own_store' => $store !== config('cache.default'),
            'is_paused' => $tasks && in_array('schedule:pause', $commands) && (Schedule::$pausable ?? true)
                && rescue(fn () => $app['cache']->get('illuminate:schedule:paused'), false, false),
        ];
    },
];
