<?php

namespace App\HorizonStandIn;

use Illuminate\Console\Command;
use Throwable;

/** What the master and its supervisors share: a loop of one second, which a signal wakes early. */
abstract class Daemon extends Command
{
    protected bool $paused = false;

    private array $pending = [];

    /** @return Child[] */
    abstract protected function children(): array;

    abstract protected function tend(): void;

    abstract protected function heartbeat(): void;

    abstract protected function leave(): void;

    protected function orphaned(): bool
    {
        return false;
    }

    protected function loop(): void
    {
        pcntl_async_signals(true);
        foreach ([SIGTERM, SIGUSR2, SIGCONT] as $signal) {
            pcntl_signal($signal, fn () => $this->pending[$signal] = $signal);
        }
        $this->heartbeat();

        while (true) {
            sleep(1);
            try {
                $this->obey();
                $this->paused || $this->tend();
                $this->heartbeat();
            } catch (Throwable $error) {
                report($error);
            }
        }
    }

    protected function signalChildren(int $signal): void
    {
        foreach ($this->children() as $child) {
            $child->signal($signal);
        }
    }

    /** @param Child[] $children */
    protected function stillRunning(array $children): array
    {
        return array_filter($children, fn ($child) => $child->running());
    }

    /** A signal stays pending until it is dealt with, so with Redis down a daemon keeps trying to leave. */
    private function obey(): void
    {
        if ($this->orphaned()) {
            $this->pending = [SIGTERM => SIGTERM];
        }

        while ($signal = reset($this->pending)) {
            $this->paused = $signal !== SIGCONT;
            $signal === SIGTERM ? $this->leave() : $this->signalChildren($signal);
            unset($this->pending[$signal]);
        }
    }
}
