<?php

// These lines follow the prologue in the cached config, and also work between deploys, in workers and the scheduler alone.
(static function () {
    $runs = static fn (string $command): bool => PHP_SAPI === 'cli' && preg_grep("/^($command)$/", (array) ($_SERVER['argv'] ?? []));
    $app = class_exists(Illuminate\Container\Container::class, false) ? Illuminate\Container\Container::getInstance() : null;
    if (! $runs('queue:work|schedule:run|schedule:finish') || ! $app || ! $app->bound('events')) {
        return;
    }

    // Laravel's queue reads and then writes in one transaction. SQLite fails that write at once if another has begun,
    // and the job fails or runs again. A transaction that takes the write lock first waits its turn instead.
    $lockFirst = static function ($event) use ($app) {
        try {
            [$db, $config] = [$event->connection, $app['config']];
            if ($db->getDriverName() !== 'sqlite' || $db->transactionLevel() !== 1 || $db->getConfig('transaction_mode') === 'EXCLUSIVE') {
                return;
            }
            $isOnIt = static fn ($queue) => ($queue['driver'] ?? '') === 'database' && (($queue['connection'] ?? null) ?: $config['database.default']) === $db->getName();
            if (array_intersect(array_keys(array_filter($config['queue.connections'], $isOnIt)), [$config['queue.default'], ...$_SERVER['argv']])) {
                $db->getPdo()->exec('rollback'); // It is still empty: no listener comes before this one.
                try {
                    $db->getPdo()->exec('begin immediate');
                } catch (Throwable $busy) {
                    $db->getPdo()->exec('begin');
                }
            }
        } catch (Throwable $error) {
            error_log('artisan-deployer could not lock the SQLite queue: '.$error->getMessage());
        }
    };
    if ($runs('queue:work')) {
        $app['events']->listen(Illuminate\Database\Events\TransactionBeginning::class, $lockFirst);

        return;
    }

    // Laravel keeps no record of when the scheduler ran, or of which tasks failed. Each account writes a file of its own.
    $record = static function (Closure $change) use ($app) {
        try {
            $account = function_exists('posix_geteuid') ? posix_geteuid() : getenv('LOGNAME');
            $path = $app->storagePath().'/framework/deployer-schedule.'.gethostname().".$account.json";
            if (($file = @fopen($path, 'c+e')) && flock($file, LOCK_EX)) {
                $before = (array) json_decode(stream_get_contents($file), true) + ['version' => 1, 'runs' => [], 'failures' => []];
                if (($after = $change($before)) !== $before) {
                    rewind($file);
                    ftruncate($file, (int) @fwrite($file, json_encode($after, JSON_INVALID_UTF8_SUBSTITUTE)));
                    @chmod($path, 0644);
                }
            }
        } catch (Throwable $error) {
            error_log('artisan-deployer could not record the schedule: '.$error->getMessage());
        }
    };
    $app['events']->listen(Illuminate\Console\Events\CommandStarting::class, static function ($event) use ($record) {
        if ($event->command === 'schedule:run') {
            $run = [$_SERVER['REQUEST_TIME'] ?? time(), basename(dirname(__DIR__, 2))];
            $record(static fn (array $known) => ['runs' => array_slice([...$known['runs'], $run], -20)] + $known);
        }
    });
    $ends = [
        Illuminate\Console\Events\ScheduledTaskFinished::class,
        Illuminate\Console\Events\ScheduledBackgroundTaskFinished::class,
        Illuminate\Console\Events\ScheduledTaskFailed::class,
    ];
    $app['events']->listen($ends, static function ($event) use ($record) {
        $record(static function (array $known) use ($event) {
            $code = isset($event->exception) ? ($event->task->exitCode ?: 1) : $event->task->exitCode;
            if ($code !== null) { // It was skipped, or goes on in the background.
                unset($known['failures'][$key = $event->task->mutexName().' '.$event->task->expression]);
                $known['failures'] = array_slice($known['failures'] + ($code ? [$key => [time(), $code]] : []), -200);
            }

            return $known;
        });
    });
})();
