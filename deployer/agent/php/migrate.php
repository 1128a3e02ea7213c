<?php

// Runs `artisan migrate`, and shows the agent each change to the schema before it is made. See migrations/runner.py.
// Once it has begun, it carries on without the agent.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Database\Events;
use Symfony\Component\Console\Output\ConsoleOutput;

/** While a change to a table waits for its lock, every query on that table waits behind it. So it waits briefly. */
final class DeployerLocks
{
    public static $patience = 0;

    public static $pauses = 0;

    private static $usual = [];

    public static function limit($db): void
    {
        $pdo = $db->getPdo();
        [$ask, $set, $short] = self::statements($db) ?? [null, null, null];
        if ($set && $db->getDriverName() === 'pgsql' && $pdo->inTransaction()) {
            $pdo->exec("set local lock_timeout = $short");
        } elseif ($set) {
            self::$usual[spl_object_id($db)] ??= $pdo->query($ask)->fetchAll(PDO::FETCH_COLUMN)[0];
            $pdo->exec("$set = $short");
        }
    }

    public static function lift($db): void
    {
        if (isset(self::$usual[$id = spl_object_id($db)])) {
            $db->getPdo()->exec(self::statements($db)[1].' = '.(int) self::$usual[$id]);
            unset(self::$usual[$id]);
        }
    }

    public static function timedOut(?Throwable $error): bool
    {
        $info = $error instanceof PDOException ? $error->errorInfo : null;

        return $error && (($info[0] ?? '') === '55P03' || ($info[1] ?? 0) === 1205
            || (($info[0] ?? '') === 'HY000' && ($info[1] ?? 0) === 5) || self::timedOut($error->getPrevious()));
    }

    /** Lets the site catch up. False when it is time to give up. */
    public static function pause(): bool
    {
        if (3 * self::$pauses++ + 1 >= self::$patience) {
            return false;
        }
        sleep(2);

        return true;
    }

    private static function statements($db): ?array
    {
        $mysql = ['select @@session.lock_wait_timeout', 'set session lock_wait_timeout', 1];

        return [
            'sqlite' => ['pragma busy_timeout', 'pragma busy_timeout', 1000],
            'mysql' => $mysql,
            'mariadb' => $mysql,
            // Autovacuum makes way after one second.
            'pgsql' => ["select setting from pg_settings where name = 'lock_timeout'", 'set lock_timeout', 1200],
        ][$db->getDriverName()] ?? null;
    }
}

/** Outside a transaction, a statement that got no lock has done nothing, and only it may be tried again. */
final class DeployerStatement extends PDOStatement
{
    public static $mayRepeat = false;

    private function __construct()
    {
    }

    #[ReturnTypeWillChange]
    public function execute($params = null)
    {
        while (true) {
            try {
                return parent::execute($params);
            } catch (PDOException $error) {
                if (! self::$mayRepeat || ! DeployerLocks::timedOut($error)) {
                    throw $error;
                }
                $this->closeCursor();
                if (! DeployerLocks::pause()) {
                    throw $error;
                }
            }
        }
    }
}

final class DeployerWatch
{
    private const SCHEMA_CHANGE = '/(^|;|\*\/|\bbegin|\bthen)\s*(create|alter|drop|rename|truncate|do)\s/im';

    private $migration = '';

    /** Whether the running migration has changed something for good, or in a transaction that is still open. */
    private $hasLasting = false;

    private $hasUncommitted = false;

    private $holdsLocks = false;

    private $setsOwnTimeout = false;

    private $isRebuilding = false;

    private $isAnswering = false;

    private $watched;

    public function __construct(private $app, private $agent, private array $questions)
    {
        $this->watched = new SplObjectStorage;
    }

    /** Answers the agent's questions until it says how to go on. Null when it is gone. */
    public function tell(array $event): ?array
    {
        $this->isAnswering = true;
        while (true) {
            @fwrite($this->agent, json_encode($event, JSON_INVALID_UTF8_SUBSTITUTE)."\n");
            $reply = json_decode((string) @fgets($this->agent), true);
            if (! isset($reply['question'])) {
                $this->isAnswering = false;

                return $reply;
            }
            try {
                $event = ['value' => $this->questions[$reply['question']]($this->app, $reply['arguments'])];
            } catch (Throwable $error) {
                $event = ['error' => $error->getMessage()];
            }
        }
    }

    public function migrate(array $options): int
    {
        $this->listen();
        $output = new ConsoleOutput(ConsoleOutput::VERBOSITY_NORMAL, false);
        while (true) {
            try {
                return $this->app->make(Kernel::class)->call('migrate', $options, $output);
            } catch (Throwable $error) {
                $this->endRebuild('rollback');
                $isLocked = DeployerLocks::timedOut($error);
                $event = ['event' => 'Failed', 'has_lasting' => $this->hasLasting, 'is_locked' => $isLocked];
                if (! empty($this->tell($event)['again']) || ($isLocked && ! $this->hasLasting && DeployerLocks::pause())) {
                    continue;
                }
                rescue(fn () => $this->app->make(ExceptionHandler::class)->report($error), null, false);
                $this->app->make(ExceptionHandler::class)->renderForConsole($output, $error);

                return 1;
            }
        }
    }

    private function listen(): void
    {
        $events = $this->app['events'];
        $events->listen(Events\MigrationStarted::class, function ($event) {
            $name = basename((new ReflectionClass($event->migration))->getFileName(), '.php');
            if ($name !== $this->migration) {
                DeployerLocks::$pauses = 0;
            }
            $this->migration = $name;
            $this->hasLasting = $this->hasUncommitted = $this->holdsLocks = $this->setsOwnTimeout = false;
        });
        $events->listen(Events\TransactionCommitted::class, function ($event) {
            if (! $event->connection->transactionLevel()) {
                $this->hasLasting = $this->hasLasting || $this->hasUncommitted;
                $this->holdsLocks = false;
            }
        });
        $events->listen(Events\QueryExecuted::class, fn ($event) => $this->after($event->sql, $event->connection));
        $events->listen(Events\ConnectionEstablished::class, fn ($event) => $this->watch($event->connection));
        // Laravel 8 does not announce a new connection.
        $known = class_exists(Events\ConnectionEstablished::class) ? $this->app['db']->getConnections() : config('database.connections');
        foreach (array_keys($known) as $name) {
            rescue(fn () => $this->watch($this->app['db']->connection($name)), null, false);
        }
    }

    private function watch($db): void
    {
        if (! isset($this->watched[$db]) && method_exists($db, 'beforeExecuting')) {
            $this->watched[$db] = true;
            $db->beforeExecuting(fn ($sql) => $this->before($sql, $db));
        }
    }

    private function before(string $sql, $db): void
    {
        if ($this->isAnswering || $db->pretending()) {
            return;
        }
        DeployerStatement::$mayRepeat = false;
        $this->setsOwnTimeout = $this->setsOwnTimeout || preg_match('/^\s*set\b.*lock_(wait_)?timeout/i', $sql);
        if (! preg_match(self::SCHEMA_CHANGE, $sql) || ! ($pdo = $db->getPdo()) instanceof PDO) {
            return;
        }
        $event = ['event' => 'Statement', 'migration' => $this->migration, 'connection' => $db->getName(), 'sql' => $sql];
        $holdsLocks = $this->holdsLocks && ! $this->hasLasting && $db->getDriverName() === 'pgsql';
        if ($refusal = $this->tell($event + ['holds_locks' => $holdsLocks])['refusal'] ?? null) {
            throw new RuntimeException($refusal);
        }
        // A concurrent index waits for old transactions and keeps nobody waiting. A timeout would leave it invalid.
        if (! $this->setsOwnTimeout && ! preg_match('/\bconcurrently\b/i', $sql)) {
            DeployerLocks::limit($db);
            $isInTransaction = $pdo->inTransaction() && ! $this->commitsChanges($db);
            DeployerStatement::$mayRepeat = ! $isInTransaction && ! $this->isRebuilding
                && rescue(fn () => $pdo->setAttribute(PDO::ATTR_STATEMENT_CLASS, [DeployerStatement::class]), false, false);
        }
        // Laravel copies a SQLite table, drops it and renames the copy. A row written in between would be lost.
        if ($db->getDriverName() === 'sqlite' && ! $pdo->inTransaction() && ! $this->isRebuilding && preg_match('/^create (temporary )?table \W?__temp__/i', $sql)) {
            $pdo->prepare('begin exclusive')->execute();
            $this->isRebuilding = $pdo;
        }
        // If one of several statements fails, those before it stay.
        $this->hasLasting = $this->hasLasting || (preg_match('/;\s*\S/', $sql) && $db->getDriverName() !== 'pgsql');
    }

    private function after(string $sql, $db): void
    {
        if ($this->isAnswering || preg_match('/^[\s(]*(select|show|set|pragma|describe|explain)\b/i', $sql)) {
            return;
        }
        $isSchemaChange = preg_match(self::SCHEMA_CHANGE, $sql);
        if (preg_match('/^(alter|drop) table \W?__temp__/i', $sql)) {
            $this->endRebuild('commit');
        }
        $isOpen = $db->transactionLevel() && ! preg_match('/\bcommit\b/i', $sql) && ! ($isSchemaChange && $this->commitsChanges($db));
        if ($isOpen || $this->isRebuilding) {
            $this->hasUncommitted = true;
            $this->holdsLocks = $this->holdsLocks || $isSchemaChange;
        } else {
            $this->hasLasting = true;
        }
        if ($isSchemaChange && ! $this->isRebuilding) {
            DeployerLocks::lift($db);
        }
    }

    private function commitsChanges($db): bool
    {
        return in_array($db->getDriverName(), ['mysql', 'mariadb']);
    }

    private function endRebuild(string $how): void
    {
        if ($pdo = $this->isRebuilding) {
            $this->isRebuilding = false;
            $how === 'commit' ? $pdo->exec($how) : rescue(fn () => $pdo->exec($how), null, false);
        }
    }
}

return function ($agent, string $questions, float $patience) {
    define('LARAVEL_START', microtime(true));
    array_shift($_SERVER['argv']);
    require getcwd().'/vendor/autoload.php';
    $app = require getcwd().'/bootstrap/app.php';
    $app->make(Kernel::class)->bootstrap();
    $app->make(Kernel::class)->all(); // Now, and not while visitors wait.

    DeployerLocks::$patience = $patience;
    $watch = new DeployerWatch($app, $agent, eval("?>$questions"));
    $options = $watch->tell(['event' => 'booted'])['options'] ?? null;
    $code = $options ? $watch->migrate($options) : 0;
    $app->terminate();

    return $code;
};
