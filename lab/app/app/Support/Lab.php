<?php

namespace App\Support;

class Lab
{
    const VERSION = 'v1';

    /** The directory that this code was loaded from. */
    public static function release(): string
    {
        return basename(dirname(__DIR__, 2));
    }

    /** Whether this is a queue worker that Supervisor or systemd started. */
    public static function isManagedWorker(): bool
    {
        return in_array($_SERVER['argv'][1] ?? '', ['queue:work', 'horizon:work'])
            && (getenv('SUPERVISOR_ENABLED') || getenv('INVOCATION_ID'));
    }

    /** Appends to a file outside the site, so that the record depends on neither the queue nor a release. */
    public static function record(array $fields): void
    {
        $fields += ['release' => self::release(), 'pid' => getmypid(), 'host' => gethostname(), 'at' => microtime(true)];

        file_put_contents('/var/lib/lab/jobs.jsonl', json_encode($fields)."\n", FILE_APPEND | LOCK_EX);
    }
}
