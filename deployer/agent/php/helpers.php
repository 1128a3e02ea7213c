<?php

// What more than one script needs. It is sent once, with serve.php.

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

    public static function cacheConfig(): array
    {
        return config('cache.stores.'.config('cache.default')) ?? [];
    }

    public static function locks(?array $config = null)
    {
        return self::table(...self::locksPlace($config));
    }

    /** The connection, to Redis or to the database, and the table. */
    public static function locksPlace(?array $config = null): array
    {
        $config ??= self::cacheConfig();

        return [$config['lock_connection'] ?? $config['connection'] ?? null, $config['lock_table'] ?? 'cache_locks'];
    }

    /** Without the connection's prefix. */
    public static function queueKey(Illuminate\Queue\RedisQueue $queue, ?string $name): string
    {
        $key = $queue->getQueue($name);
        $redis = $queue->getConnection();
        $isCluster = $redis instanceof Illuminate\Redis\Connections\PhpRedisClusterConnection
            || $redis instanceof Illuminate\Redis\Connections\PredisClusterConnection;
        $isTagged = fn (string $key) => preg_match('/^[^{]*\{[^}]+\}/', $key);
        if ($isCluster && method_exists($redis, 'hasHashTag') && ! $redis::hasHashTag($key)) {
            return 'queues:{'.substr($key, strlen('queues:')).'}'; // A Laravel that has that method adds the tag.
        }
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

    /** SQL for the start of a column, under the column's name. */
    public static function excerpt($table, string $column, int $length): string
    {
        return ($table->getConnection()->getDriverName() === 'sqlsrv' ? 'substring' : 'substr')."($column, 1, $length) as $column";
    }

    private static function table(?string $connection, string $table)
    {
        return app('db')->connection($connection)->table($table)->useWritePdo();
    }
}

final class DeployerRedis
{
    private const SCAN_STEP = 5000;

    private const SCAN_SECONDS = 20;

    /** With its URL taken apart. Of a cluster, the first node's. */
    public static function config(string $name): array
    {
        $config = config("database.redis.$name") ?? config("database.redis.clusters.$name.0") ?? [];

        return (new Illuminate\Support\ConfigurationUrlParser)->parseConfiguration($config);
    }

    /** A script runs on the master. Behind Sentinel a plain read goes to a replica, which may lag. */
    public static function run($redis, string $script, array $keys, array $arguments = []): array
    {
        return self::checked($redis->eval($script, count($keys), ...$keys, ...$arguments), $redis->client());
    }

    /** Runs a script whose keys are a queue's waiting, delayed and reserved jobs. */
    public static function runOnQueue(Illuminate\Queue\RedisQueue $queue, string $name, string $script, array $arguments = []): array
    {
        $key = DeployerStores::queueKey($queue, $name);

        return self::run($queue->getConnection(), $script, [$key, "$key:delayed", "$key:reserved"], $arguments);
    }

    /** The keys under a prefix, without it, from every server that holds some. */
    public static function keys($redis, string $prefix, string $pattern): array
    {
        [$prefix] = self::run($redis, 'return KEYS', [$prefix]); // The client puts its own before it.
        [$found, $deadline, $match] = [[], time() + self::SCAN_SECONDS, addcslashes($prefix, '\\*?[]').$pattern];
        foreach (self::servers($redis->client()) as $send) {
            $cursor = '0';
            do {
                if (time() > $deadline) {
                    throw new DeployerFailure('Redis holds too many keys to list in '.self::SCAN_SECONDS.' s');
                }
                [$cursor, $found[]] = self::checked($send('SCAN', $cursor, 'MATCH', $match, 'COUNT', self::SCAN_STEP), $redis->client());
            } while ($cursor);
        }

        return array_map(fn ($key) => substr($key, strlen($prefix)), array_unique(array_merge(...$found)));
    }

    /** For each server that holds keys, a function that sends it a raw command. */
    private static function servers($client): array
    {
        if ($client instanceof Predis\Client) {
            $nodes = $client->getConnection() instanceof Traversable ? iterator_to_array($client, false) : [$client];

            return array_map(fn ($node) => fn (...$words) => $node->executeRaw($words), $nodes);
        }

        return method_exists($client, '_masters')
            ? array_map(fn ($master) => fn (...$words) => $client->rawCommand($master, ...$words), $client->_masters())
            : [fn (...$words) => $client->rawCommand(...$words)];
    }

    /** phpredis answers an error with false. */
    private static function checked($answer, $client): array
    {
        if (! is_array($answer)) {
            throw new DeployerFailure('Redis refused a command: '.(is_string($answer) ? $answer : $client->getLastError()));
        }

        return $answer;
    }
}

final class DeployerQueues
{
    /** From a payload, or an excerpt of one. */
    public static function jobName(?string $payload): string
    {
        preg_match('/"displayName":\s*("(?:[^"\\\\]|\\\\.)*")/', (string) $payload, $name);

        return json_decode($name[1] ?? '') ?? 'an unnamed job';
    }

    /** The queues of a connection that hold jobs. Only Redis and a table can list them. */
    public static function names(string $connection): array
    {
        $queue = app('queue')->connection($connection);
        $names = [];
        if ($queue instanceof Illuminate\Queue\RedisQueue) {
            $keys = preg_grep('/:notify$/', DeployerRedis::keys($queue->getConnection(), 'queues:', '*'), PREG_GREP_INVERT);
            $names = array_values(array_unique(preg_replace('/:(delayed|reserved)$/', '', $keys)));
        } elseif ($queue instanceof Illuminate\Queue\DatabaseQueue) {
            $jobs = fn () => DeployerStores::jobs($connection);
            // From name to name in the index: `distinct` would read all of it.
            for ($name = $jobs()->min('queue'); $name !== null && count($names) < 1000; $name = $jobs()->where('queue', '>', $name)->min('queue')) {
                $names[] = $name;
            }
        }

        return $names;
    }

    /** The connections behind a failover, or else the connection itself. */
    public static function members(?string $connection): array
    {
        return config("queue.connections.$connection.driver") === 'failover' ? config("queue.connections.$connection.connections") : [$connection];
    }

    /** Throws unless one of these connections answers. */
    public static function reachAny(array $connections): void
    {
        foreach ($connections as $name) {
            try {
                $queue = app('queue')->connection($name);
                if ($queue instanceof Illuminate\Queue\RedisQueue) {
                    DeployerStores::queueKey($queue, null);
                }
                // size() would count a table's every job.
                $queue instanceof Illuminate\Queue\DatabaseQueue ? DeployerStores::jobs($name)->max('id') : $queue->size();

                return;
            } catch (Throwable $error) {
                // SQS has answered, and knows the account. A web server's role often may only send.
                if (method_exists($error, 'getAwsErrorCode') && str_starts_with((string) $error->getAwsErrorCode(), 'AccessDenied')) {
                    return;
                }
                $first ??= $error;
            }
        }

        throw $first ?? new DeployerFailure('The failover queue lists no connections.');
    }

    public static function hasPauses(): bool
    {
        return method_exists(app('queue'), 'isPaused');
    }

    /** The supervisors that config/horizon.php gives an environment. Null if it does not name that one. */
    public static function horizonSupervisors(string $environment): ?array
    {
        foreach (config('horizon.environments', []) as $pattern => $supervisors) {
            if (Illuminate\Support\Str::is($pattern, $environment)) {
                return array_replace_recursive(config('horizon.defaults', []), $supervisors);
            }
        }

        return null;
    }
}
