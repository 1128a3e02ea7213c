<?php

// artisan-deployer puts this at the top of the cached config. It is all that it adds to the running app.

// The beacon says which release answered. It does nothing without the site's secret, of which this is the hash.
if (isset($_SERVER['HTTP_X_DEPLOYER_TOKEN']) && hash_equals('__HASH__', hash('sha256', $_SERVER['HTTP_X_DEPLOYER_TOKEN']))) {
    $release = dirname(__DIR__, __DEPTH__);
    header('Cache-Control: no-store');
    header('X-Deployer-Beacon: '.base64_encode(json_encode([
        'release' => basename($release),
        'script' => $_SERVER['SCRIPT_FILENAME'] ?? '',
        'pid' => getmypid(),
        'writable' => is_writable("$release/storage/logs"),
    ])));
    if (isset($_SERVER['HTTP_X_DEPLOYER_FORGET'])) {
        // This PHP process remembers where `current` led. OPcache remembers it for all of them.
        clearstatcache(true);
        if (function_exists('opcache_invalidate')) {
            foreach (json_decode(base64_decode($_SERVER['HTTP_X_DEPLOYER_FORGET']), true) as $script) {
                @opcache_invalidate($script, true);
            }
        }
        usleep(20000); // Stay busy, so that the requests sent beside this one reach the other processes.
        exit;
    }
    unset($release);
}

// The gate makes requests, jobs and the scheduler wait during a deploy.
(static function () {
    // They count only while the deploy has the file locked, so they end with it.
    $orders = static function (): array {
        $file = @file_exists(__DIR__.'/gate.json') ? @fopen(__DIR__.'/gate.json', 're') : false;

        return $file && ! flock($file, LOCK_SH | LOCK_NB) ? (array) json_decode(stream_get_contents($file), true) : [];
    };
    $is = static fn (string $order): bool => ($orders()[$order] ?? 0) > microtime(true);
    // Until the handle is dropped, the deploy can see that something is still running in this release.
    $showBusy = static function (string $directory) {
        $handle = @fopen($directory, 're');

        return $handle && flock($handle, LOCK_SH) ? $handle : null;
    };

    if (PHP_SAPI !== 'cli') {
        if ($orders()) {
            $GLOBALS['deployerRequest'] = $showBusy(dirname(__DIR__));
            if ($is('held_until') && isset($_SERVER['HTTP_X_DEPLOYER_TOKEN']) && preg_grep('/^X-Deployer-Beacon:/', headers_list())) {
                exit;
            }
            while ($is('held_until')) {
                usleep(10000);
                clearstatcache(true); // As the beacon would, which cannot reach this process now.
            }
        }

        return;
    }

    // Whether to go on waiting where we are. Once the next release is live, work belongs there.
    $waits = static fn (): bool => $is('paused_until') && empty($orders()['is_replaced']);

    if (($_SERVER['argv'][1] ?? '') === 'schedule:run' && ! isset($GLOBALS['deployerSchedule'])) {
        // Never into the next minute, whose tasks are others.
        for ($until = time() + 55; ($GLOBALS['deployerSchedule'] = $showBusy(__DIR__)) && $waits() && time() < $until;) {
            $GLOBALS['deployerSchedule'] = null;
            usleep(50000);
        }
        if (($given = $orders()) && ! empty($given['is_replaced']) && function_exists('proc_open')) {
            $GLOBALS['deployerSchedule'] = null;
            $argv = array_merge([PHP_BINARY, 'artisan'], array_slice($_SERVER['argv'], 1));
            exit(proc_close(proc_open($argv, [STDIN, STDOUT, STDERR], $pipes, $given['next'])));
        }
    }

    $app = class_exists(Illuminate\Container\Container::class, false) ? Illuminate\Container\Container::getInstance() : null;
    if (! $app || ! $app->bound('events')) {
        return;
    }

    $needsNextRelease = static function ($job) use ($orders): bool {
        static $loaders = [];
        if (! $next = $orders()['next'] ?? null) {
            return false;
        }
        if (! isset($loaders[$next])) {
            $loaders[$next] = new Composer\Autoload\ClassLoader;
            $loaders[$next]->addClassMap((array) @include "$next/vendor/composer/autoload_classmap.php");
            foreach (@include("$next/vendor/composer/autoload_psr4.php") ?: [] as $prefix => $paths) {
                $loaders[$next]->setPsr4((string) $prefix, $paths);
            }
        }
        // Also the classes inside it: a mailable, a listener, a model, the rest of a chain.
        preg_match_all('/\w+(?:\\\\+\w+)+/', $job->getRawBody(), $found);
        foreach (array_unique([$job->resolveName(), ...preg_replace('/\\\\+/', '\\\\', $found[0])]) as $name) {
            if ($loaders[$next]->findFile($name) && ! class_exists($name) && ! interface_exists($name, false) && ! trait_exists($name, false)) {
                return true;
            }
        }

        return false;
    };
    // As it was before it was taken: release() would use up one of its tries.
    $putBack = static function ($job) use ($app) {
        $queue = $app['queue']->connection($job->getConnectionName());
        $body = $job->getRawBody();
        if ($job instanceof Illuminate\Queue\Jobs\DatabaseJob) {
            $queue->getDatabase()->transaction(static function () use ($queue, $job, $body) {
                $queue->release($job->getQueue(), (object) ['payload' => $body, 'attempts' => $job->attempts() - 1], 2);
                $job->delete();
            });

            return;
        }
        if ($job instanceof Illuminate\Queue\Jobs\RedisJob) {
            (new Illuminate\Queue\Jobs\RedisJob($app, $queue, $body, $body, $job->getConnectionName(), $job->getQueue()))->release(2);
        } else {
            usleep(250000);
            $queue->pushRaw($body, $job->getQueue());
        }
        $job->delete();
    };

    $running = null;
    $app['events']->listen(Illuminate\Queue\Events\Looping::class, static function () use (&$running, $is, $waits) {
        $running = null;
        // Before Laravel 13.18, a paused worker with --max-time exits at each turn. Its manager would give up on it.
        for ($until = time() + 5; $waits() && time() < $until;) {
            usleep(50000);
        }

        return $is('paused_until') ? false : null;
    });
    $app['events']->listen(Illuminate\Queue\Events\JobProcessing::class, static function ($event) use (&$running, $is, $showBusy, $needsNextRelease, $putBack) {
        if ($event->job instanceof Illuminate\Queue\Jobs\SyncJob) {
            return null;
        }
        $running = $showBusy(__DIR__);
        try {
            if ($is('paused_until') || $needsNextRelease($event->job)) {
                $putBack($event->job);

                return false;
            }
        } catch (Throwable $error) {
            error_log('artisan-deployer could not keep a job for the next release: '.$error->getMessage());
        }
    });
    $ends = [Illuminate\Queue\Events\JobProcessed::class, Illuminate\Queue\Events\JobExceptionOccurred::class];
    $app['events']->listen($ends, static function ($event) use (&$running) {
        $running = $event->job instanceof Illuminate\Queue\Jobs\SyncJob ? $running : null;
    });
})();
