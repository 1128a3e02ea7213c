<?php

// artisan-deployer puts this at the top of the cached config. With upkeep.php, it is all that it adds to the running app.

// The beacon says which release answered. It does nothing without the site's secret, of which this is the hash.
if (isset($_SERVER['HTTP_X_DEPLOYER_TOKEN']) && hash_equals('__HASH__', hash('sha256', $_SERVER['HTTP_X_DEPLOYER_TOKEN']))) {
    $release = dirname(__DIR__, __DEPTH__);
    $opcache = function_exists('opcache_get_status') ? @opcache_get_status(isset($_SERVER['HTTP_X_DEPLOYER_EVICT'])) : [];
    $ofOtherReleases = '~^'.preg_quote(dirname($release), '~').'/(?!'.preg_quote(basename($release), '~').'/)~';
    header('Cache-Control: no-store');
    header('X-Deployer-Beacon: '.base64_encode(json_encode([
        'release' => basename($release),
        'script' => $_SERVER['SCRIPT_FILENAME'] ?? '',
        'pid' => getmypid(),
        'writable' => is_writable("$release/storage/logs"),
        'preloaded' => current(preg_grep($ofOtherReleases, $opcache['preload_statistics']['scripts'] ?? [])) ?: '',
    ], JSON_INVALID_UTF8_SUBSTITUTE)));
    if (isset($_SERVER['HTTP_X_DEPLOYER_EVICT'])) {
        // Their room is won back when OPcache starts afresh, which it does by itself once it is full.
        $stale = function_exists('opcache_invalidate') ? preg_grep($ofOtherReleases, array_keys($opcache['scripts'] ?? [])) : [];
        array_map(static fn ($script) => @opcache_invalidate($script, true), $stale);
        if ($stale && $opcache['cache_full'] && function_exists('opcache_reset')) {
            opcache_reset();
        }
        exit;
    }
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
    unset($release, $opcache, $ofOtherReleases);
}

// Octane loads this once. Its locks show which release each worker has, and whether a reload loads the live one.
(static function () {
    $app = class_exists(Illuminate\Container\Container::class, false) ? Illuminate\Container\Container::getInstance() : null;
    $release = dirname(__DIR__, 2);
    $lock = static fn (string $path) => ($GLOBALS['deployerOctane'][] = $handle = @fopen($path, 're')) && flock($handle, LOCK_SH | LOCK_NB);

    if ($app && $app->bound('Laravel\Octane\Contracts\Client')) {
        // OPcache may have given it the autoloader of another release.
        $autoloaders = preg_filter('~/vendor/autoload\.php$~', '', get_included_files());
        array_map(static fn ($top) => is_dir("$top/public") && $lock("$top/public"), array_unique([$release, ...$autoloaders]));
        $app['events']->listen(Illuminate\Foundation\Http\Events\RequestHandled::class, static function ($event) use ($release) {
            if (($token = $event->request->headers->get('X-Deployer-Token')) && hash_equals('__HASH__', hash('sha256', $token))) {
                $signal = ['release' => basename($release), 'script' => '', 'pid' => getmypid(), 'writable' => true];
                $event->response->headers->add(['Cache-Control' => 'no-store', 'X-Deployer-Beacon' => base64_encode(json_encode($signal))]);
            }
        });
    } elseif ($app && preg_match('/^octane:(start|swoole|roadrunner)$/', $_SERVER['argv'][1] ?? '')) {
        // Octane hands its workers base_path(), in which PHP has resolved `current`. Only if asked to, we undo that.
        $app->booted(static function () use ($app, $release, $lock) {
            $link = rtrim(getenv('APP_BASE_PATH') ?: $app->basePath(), '/');
            $server = preg_match('/swoole|roadrunner|frankenphp/', implode(' ', array_slice($_SERVER['argv'], 1)), $named) ? $named[0] : config('octane.server');
            if ($server !== 'frankenphp' && basename($link) === 'current' && realpath($link) === $release) {
                $app->setBasePath($link);
                // Swoole's workers share one OPcache, which would remember where `current` led.
                config(['octane.swoole.php_options' => [...(array) config('octane.swoole.php_options'), '-d', 'opcache.revalidate_path=1']]);
                $lock($release);
            }
        });
    }
})();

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

    // Supervisor needs two turns to replace a worker, and sleeps a second before each unless a worker's output ends.
    // So that output stays open until the others have left too. Its end then brings both turns at once, for them all.
    $app['events']->listen(Illuminate\Queue\Events\WorkerStopping::class, static function () use ($orders) {
        $isSupervised = getenv('SUPERVISOR_ENABLED') && in_array('queue:work', $_SERVER['argv'] ?? [], true);
        if ($isSupervised && ! empty($orders()['is_replaced']) && function_exists('proc_open')) {
            @proc_open(['sleep', '0.05'], [], $pipes, '/');
        }
    });
})();

// The trail tells a deploy how each request, job and poll ended. Nothing is written unless it has the file locked.
(static function () {
    $path = __DIR__.'/trail.log';
    $app = class_exists(Illuminate\Container\Container::class, false) ? Illuminate\Container\Container::getInstance() : null;
    if (! $app || ! $app->bound('events') || (PHP_SAPI !== 'cli' && ! @file_exists($path))) {
        return;
    }

    $tell = static function (string $event, string $name = '', ?Throwable $error = null, array $more = []) use ($path): bool {
        $file = @file_exists($path) ? @fopen($path, 'ae') : false;
        if (! $file || flock($file, LOCK_SH | LOCK_NB) || fstat($file)['size'] > 8 << 20) {
            return false;
        }
        if ($error) {
            while ($error->getPrevious()) {
                $error = $error->getPrevious();
            }
            $frames = array_filter($error->getTrace(), static fn ($frame) => isset($frame['file']));
            $more['error'] = [get_class($error), substr($error->getMessage(), 0, 2000), [
                [$error->getFile(), $error->getLine()],
                ...array_map(static fn ($frame) => [$frame['file'], $frame['line']], array_slice($frames, 0, 200)),
            ], array_column(array_slice($error->getTrace(), 0, 3), 'function')];
        }
        $line = ['event' => $event, 'name' => $name, 'pid' => getmypid(), 'at' => microtime(true)] + $more;

        return (bool) @fwrite($file, json_encode($line, JSON_INVALID_UTF8_SUBSTITUTE | JSON_UNESCAPED_SLASHES)."\n");
    };
    $harmless = static fn (Closure $listener) => static function ($event = null) use ($listener) {
        try {
            $listener($event);
        } catch (Throwable $ignored) {
        }
    };
    $on = static fn ($events, Closure $listener) => $app['events']->listen($events, $harmless($listener));

    $reported = null;
    $app->resolving(Illuminate\Contracts\Debug\ExceptionHandler::class, $harmless(static function ($handler) use (&$reported, $harmless, $tell) {
        $note = $harmless(static function ($error) use (&$reported, $tell) {
            $reported = isset($_SERVER['REQUEST_METHOD']) ? $error : null;
            if (strpos(implode(' ', array_column(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, 20), 'function')), 'report getNextJob')) {
                $tell('poll', '', $error);
            }
        });
        $handler->reportable(static fn (Throwable $error) => $note($error));
    }));

    $isAnswered = false;
    $answered = static function ($request, int $status, ?Throwable $error) use (&$isAnswered, $tell) {
        $isAnswered = true;
        $route = $request->route();
        $name = $request->getRealMethod().' '.(is_object($route) ? '/'.ltrim($route->uri(), '/') : '(no route)');
        $isOurs = $request->headers->has('X-Deployer-Token') || PHP_SAPI === 'cli-server';
        $tell('request', $name, $status >= 500 ? $error : null, ['status' => $status, 'is_ours' => $isOurs, 'is_turned_away' => $error && $status >= 300]);
    };
    $on(Illuminate\Foundation\Http\Events\RequestHandled::class, static function ($event) use (&$reported, $answered) {
        $answered($event->request, $event->response->getStatusCode(), $event->response->exception ?? $reported);
    });
    if (PHP_SAPI !== 'cli') {
        // After a fatal error. The second registration puts this behind Laravel's own handler.
        register_shutdown_function('register_shutdown_function', $harmless(static function () use (&$isAnswered, &$reported, $answered, $app) {
            if (! $isAnswered && $reported) {
                $answered($app['request'], (int) http_response_code(), $reported);
            }
        }));

        return;
    }

    [$booted, $turns, $options, $sleep] = [null, 0, null, 0];
    $on(Illuminate\Queue\Events\Looping::class, static function () use (&$booted, &$turns, &$options, &$sleep, $tell) {
        if ($options) {
            [$options->sleep, $options] = [$sleep, null];
        }
        $age = microtime(true) - ($booted ??= microtime(true));
        $isNew = ++$turns < 10 || $age < 2;
        if (! $tell('turn', '', null, ['age' => $age]) || ! $isNew) {
            return;
        }
        // A new worker that finds no job polls again sooner, so that the deploy need not wait for its --sleep.
        foreach (array_merge(...array_column(debug_backtrace(0, 20), 'args')) as $argument) {
            if (! $options && $argument instanceof Illuminate\Queue\WorkerOptions && $argument->sleep > 0.5) {
                [$options, $sleep] = [$argument, $argument->sleep];
                $options->sleep = $age > 1 && $age < 1.5 ? ceil((1.5 - $age) * 64) / 64 : 0.5; // Whole microseconds.
            }
        }
    });

    $running = null;
    $on(Illuminate\Queue\Events\JobProcessing::class, static function ($event) use (&$running, $tell) {
        if (! $event->job instanceof Illuminate\Queue\Jobs\SyncJob) {
            $running = $tell('job', $event->job->resolveName(), null, ['id' => $event->job->uuid()]) ? $event->job : null;
        }
    });
    $ends = [Illuminate\Queue\Events\JobProcessed::class, Illuminate\Queue\Events\JobExceptionOccurred::class, Illuminate\Queue\Events\JobFailed::class];
    $on($ends, static function ($event) use (&$running, $tell) {
        if ($event->job === $running) {
            $running = null;
            $tell($event->job->isReleased() && ! isset($event->exception) ? 'released' : 'ended', '', $event->exception ?? null);
        }
    });
    $on(Illuminate\Queue\Events\WorkerStopping::class, static fn ($event) => $tell('stop', '', null, ['status' => $event->status]));
})();
