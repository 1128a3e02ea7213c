<?php

// The router of PHP's built-in server: it runs public/index.php as a web server would, and records what went wrong.
// It lies in a private directory, beside the file `request`, which only the deploy account can write.

use Illuminate\Cache\ArrayStore;
use Illuminate\Cache\CacheManager;
use Illuminate\Container\Container;
use Illuminate\Database\Events\QueryExecuted;
use Illuminate\Foundation\Http\Events\RequestHandled;
use Illuminate\Log\Events\MessageLogged;
use Illuminate\Queue\Connectors\NullConnector;

(static function () {
    $given = json_decode(file_get_contents(__DIR__.'/request'), true);
    if (! hash_equals($given['token'], $_SERVER['HTTP_X_DEPLOYER_REHEARSAL'] ?? '')) {
        http_response_code(403);
        exit;
    }
    unset($_SERVER['HTTP_X_DEPLOYER_REHEARSAL'], $_SERVER['PATH_INFO'], $_SERVER['argv'], $_SERVER['argc']);
    $_SERVER = $given['server'] + $_SERVER;
    $release = dirname($_SERVER['DOCUMENT_ROOT']).'/';
    if (isset($given['compile'])) {
        $scripts = function_exists('opcache_compile_file') ? array_map(static fn ($name) => "{$release}vendor/$name", $given['compile']) : [];
        array_map(static fn ($script) => @opcache_invalidate($script, true), $scripts);
        clearstatcache(true);
        array_map('opcache_compile_file', array_filter($scripts, 'is_file'));
        exit;
    }
    chdir($_SERVER['DOCUMENT_ROOT']);

    $seen = (object) ['uses_database' => false];
    $keep = static function (Throwable $error) use ($seen, $release) {
        while ($error->getPrevious() && ! $error instanceof PDOException) {
            $error = $error->getPrevious();
        }
        $frames = [['file' => $error->getFile(), 'line' => $error->getLine()], ...$error->getTrace()];
        $own = array_filter($frames, fn ($frame) => preg_match('~^'.preg_quote($release, '~').'(?!vendor/|public/index)~', $frame['file'] ?? ''));
        ['file' => $file, 'line' => $line] = reset($own) ?: $frames[0];
        // A compiled view names its source.
        $file = preg_match('~/\*\*PATH (.+) ENDPATH\*\*/ \?>$~', (string) @file_get_contents($file), $source) ? $source[1] : $file;
        $seen->error ??= [
            'kind' => get_class($error),
            'message' => substr(str_replace($release, '', $error->getMessage()), 0, 100000),
            'file' => str_replace($release, '', $file),
            'line' => $line,
            'is_bug' => $error instanceof Error,
        ];
        $seen->uses_database = $seen->uses_database || $error instanceof PDOException;
    };
    register_shutdown_function(static function () use ($seen, $release, $keep) {
        // If the error page fails as well, only the log is told.
        isset($seen->logged) && http_response_code() >= 500 && $keep($seen->logged);
        unset($seen->logged);
        $fatal = error_get_last();
        if ($fatal && $fatal['type'] & (E_ERROR | E_PARSE | E_COMPILE_ERROR | E_CORE_ERROR)) {
            [$message, $file] = str_replace($release, '', [strtok($fatal['message'], "\n"), $fatal['file']]);
            $seen->error ??= ['kind' => 'Fatal error', 'message' => $message, 'file' => $file, 'line' => $fatal['line'], 'is_bug' => true];
        }
        $seen->scripts = array_values(preg_filter('~^'.preg_quote("{$release}vendor/", '~').'~', '', get_included_files()));
        file_put_contents(__DIR__.'/seen.part', json_encode($seen, JSON_INVALID_UTF8_SUBSTITUTE));
        rename(__DIR__.'/seen.part', __DIR__.'/seen');
    });

    // The live release shares the cache and the queue, and may not understand what this one would put there.
    $keepApart = static function ($app) use ($release) {
        // The web tier's account could not touch() a view that this one had compiled.
        if (! is_dir($views = __DIR__.'/views') && mkdir($views) && str_starts_with($compiled = (string) realpath((string) $app['config']['view.compiled']), $release)) {
            array_map(fn ($name) => symlink("$compiled/$name", "$views/$name"), preg_grep('/\.php$/', scandir($compiled)));
        }
        $app['config']['view.compiled'] = $views;
        // Spatie's package would answer with the live release's page.
        $app['config']['responsecache.enabled'] = false;
        // A day's log that this account created might be closed to the web tier's.
        foreach (array_filter($app['config']['logging.channels'] ?? [], fn ($channel) => isset($channel['path'])) as $name => $channel) {
            $app['config']["logging.channels.$name.path"] = __DIR__.'/app.log';
        }
        $app->afterResolving('cache', static function ($cache, $app) {
            foreach (['file', 'redis', 'database', 'memcached', 'dynamodb'] as $driver) {
                $cache->extend($driver, function ($app, $config) use ($cache) {
                    $name = $config['store'] ?? array_search($config, $app['config']['cache.stores']);

                    return $cache->repository(new class((new CacheManager($app))->store($name)->getStore()) extends ArrayStore
                    {
                        private $forgotten = [];

                        private $isFlushed = false;

                        public function __construct(private $real)
                        {
                            parent::__construct();
                        }

                        public function get($key)
                        {
                            return parent::get($key) ?? ($this->isFlushed || isset($this->forgotten[$key]) ? null : $this->real->get($key));
                        }

                        public function forget($key)
                        {
                            parent::forget($key);

                            return $this->forgotten[$key] = true;
                        }

                        public function flush()
                        {
                            return $this->isFlushed = parent::flush();
                        }

                        public function __call($method, $arguments)
                        {
                            return $this->real->$method(...$arguments);
                        }
                    });
                });
            }
        });
        $app->booted(static function ($app) {
            foreach ($app->bound('queue') ? array_diff(array_column($app['config']['queue.connections'] ?? [], 'driver'), ['sync']) : [] as $driver) {
                $app['queue']->addConnector($driver, fn () => new NullConnector);
            }
        });
    };

    // Any index.php reads this file once it has made its app, and before it registers a provider.
    file_put_contents($_SERVER['APP_SERVICES_CACHE'] = __DIR__.'/services.php', '<?php return $GLOBALS["deployerRehearsal"]();');
    $GLOBALS['deployerRehearsal'] = static function () use ($keep, $seen, $keepApart, $release) {
        $keepApart($app = Container::getInstance());
        $app['events']->listen(QueryExecuted::class, static function () use ($seen) {
            $seen->uses_database = true;
        });
        $app['events']->listen(MessageLogged::class, static function ($event) use ($seen) {
            ($event->context['exception'] ?? null) instanceof Throwable && $seen->logged ??= $event->context['exception'];
        });
        $app['events']->listen(RequestHandled::class, static function ($event) use ($keep, $seen) {
            // Laravel 8 puts an exception of its own in the place of the real one.
            $error = $event->response->exception ?? null;
            $error && $keep($error->getMessage() === ($seen->logged ?? null)?->getMessage() ? $seen->logged : $error);
        });

        return is_file($services = "{$release}bootstrap/cache/services.php") ? require $services : null;
    };
})();

require $_SERVER['SCRIPT_FILENAME'];
