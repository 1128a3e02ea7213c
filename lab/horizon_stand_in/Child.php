<?php

namespace App\HorizonStandIn;

use Symfony\Component\Process\Process;

/** A slot for one artisan process. A child is reaped only when its parent next looks at it. */
class Child
{
    public ?Process $process = null;

    public float $restUntil = 0;

    /** Unless it is `detached`, Symfony kills the child when its parent exits. */
    public function __construct(private array $arguments, private ?string $directory, private bool $detached = false)
    {
    }

    public static function flags(array $values): array
    {
        $flags = [];
        foreach ($values as $name => $value) {
            if ($name !== 'force' || $value) {
                $flags[] = $name === 'force' ? '--force' : "--$name=$value";
            }
        }

        return $flags;
    }

    /** The first replacement comes at once, and later ones a minute apart. */
    public function keepUp(): void
    {
        if ($this->running() || microtime(true) < $this->restUntil) {
            return;
        }

        $this->restUntil = microtime(true) + ($this->process ? 60 : 1);
        $command = [PHP_BINARY, 'artisan', ...$this->arguments];
        $this->process = ! $this->detached ? new Process($command) : new class($command) extends Process
        {
            public function __destruct()
            {
            }
        };
        if ($this->directory) {
            $this->process->setWorkingDirectory($this->directory);
        }
        $this->process->setTimeout(null)->disableOutput()->start(fn ($stream, $text) => print $text);
    }

    public function running(): bool
    {
        return (bool) $this->process?->isRunning();
    }

    public function signal(int $signal): void
    {
        if ($pid = $this->process?->getPid()) {
            posix_kill($pid, $signal);
        }
    }
}
