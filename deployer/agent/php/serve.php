<?php

// Boots the app in the working directory, then answers one JSON question a line. See app.py.

/** A failure that already says what to do. */
final class DeployerFailure extends RuntimeException
{
    public $fix;

    public function __construct(string $message, string $fix = '', ?Throwable $cause = null)
    {
        parent::__construct($message, 0, $cause);
        $this->fix = $fix;
    }
}

/** Where the app keeps its jobs and locks, for every script. A table is read on the primary, since a replica lags. */
final class DeployerStores
{
    public static function jobs(string $connection)
    {
        return app('queue')->connection($connection)->getDatabase()->table(config("queue.connections.$connection.table"))->useWritePdo();
    }

    /** Null when they are not kept in a table. */
    public static function failedJobs()
    {
        return ($place = self::failedJobsPlace()) ? self::table(...$place) : null;
    }

    /** The connection and the table. */
    public static function failedJobsPlace(): ?array
    {
        return str_starts_with((string) config('queue.failed.driver', 'database'), 'database') && config('queue.failed.table')
            ? [config('queue.failed.database'), config('queue.failed.table')] : null;
    }

    public static function locks()
    {
        return self::table(...self::locksPlace());
    }

    /** The connection, to Redis or to the database, and the table. */
    public static function locksPlace(): array
    {
        $config = config('cache.stores.'.config('cache.default'));

        return [$config['lock_connection'] ?? $config['connection'] ?? null, $config['lock_table'] ?? 'cache_locks'];
    }

    /** Without the connection's prefix. */
    public static function queueKey(Illuminate\Queue\RedisQueue $queue, ?string $name): string
    {
        $key = (fn () => method_exists($this, 'getQueueRedisKey') ? $this->getQueueRedisKey($name) : $this->getQueue($name))->call($queue);
        $redis = $queue->getConnection();
        $isCluster = $redis instanceof Illuminate\Redis\Connections\PhpRedisClusterConnection
            || $redis instanceof Illuminate\Redis\Connections\PredisClusterConnection;
        $isTagged = fn (string $key) => preg_match('/^[^{]*\{[^}]+\}/', $key);
        // The tag may be in the prefix, which the client adds on the way.
        if ($isCluster && ! $isTagged($key) && ! $isTagged($redis->eval('return KEYS[1]', 1, $key))) {
            $name = substr($key, strlen('queues:'));
            throw new DeployerFailure(
                "The queue name $name has no hash tag, which this Laravel needs on a Redis cluster.",
                'Call it {'.$name.'}, with the braces, in the config, the jobs and the workers.'
            );
        }

        return $key;
    }

    /** Run queries on a table that may have grown since PostgreSQL last analysed it, and that it would then scan. */
    public static function byIndex($table, Closure $queries)
    {
        $db = $table->getConnection();

        return $db->getDriverName() !== 'pgsql' ? $queries($table) : $db->transaction(function () use ($db, $table, $queries) {
            $db->unprepared('set local enable_seqscan = off; set local enable_bitmapscan = off');

            return $queries($table);
        });
    }

    private static function table(?string $connection, string $table)
    {
        return app('db')->connection($connection)->table($table)->useWritePdo();
    }
}

(function () {
    $answer = function (array $answer) {
        $flags = JSON_INVALID_UTF8_SUBSTITUTE | JSON_PARTIAL_OUTPUT_ON_ERROR;
        fwrite(STDOUT, "\0deployer:".json_encode($answer, $flags)."\n");
    };
    $fail = function (Throwable $error, bool $fatal) use ($answer) {
        $ours = $error instanceof DeployerFailure;
        $cause = $ours ? $error->getPrevious() : $error;
        $answer([
            'error' => $ours ? $error->getMessage() : 'The app in '.getcwd().($fatal ? ' does not boot.' : ' threw an exception.'),
            'fix' => $ours ? $error->fix : '',
            'detail' => $cause ? get_class($cause).": {$cause->getMessage()}\nat {$cause->getFile()}:{$cause->getLine()}" : '',
            'fatal' => $fatal,
        ]);
    };

    try {
        define('LARAVEL_START', microtime(true));
        $_SERVER['argv'] = ['artisan'];
        require getcwd().'/vendor/autoload.php';
        $app = require getcwd().'/bootstrap/app.php';
        $app->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();
    } catch (Throwable $error) {
        return $fail($error, true);
    }

    $scripts = [];
    while ($question = json_decode((string) fgets(STDIN), true)) {
        clearstatcache();
        try {
            $scripts[$question['script']] ??= eval('?>'.$question['code']);
            $answer(['value' => $scripts[$question['script']][$question['name']]($app, $question['arguments'])]);
        } catch (Throwable $error) {
            $fail($error, false);
        }
    }
})();
