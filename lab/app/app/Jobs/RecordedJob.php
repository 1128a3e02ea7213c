<?php

namespace App\Jobs;

use App\Support\Lab;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;

class RecordedJob implements ShouldQueue
{
    use InteractsWithQueue, Queueable;

    public function __construct(public string $id, public float $seconds, public string $mode)
    {
    }

    public function handle()
    {
        $record = ['id' => $this->id, 'run' => uniqid('', true), 'asked' => $this->seconds];
        Lab::record($record + ['event' => 'start']);
        $start = hrtime(true);

        if ($this->mode === 'busy') {
            while (hrtime(true) - $start < $this->seconds * 1e9);
        } elseif ($this->mode === 'hold') {
            while (! file_exists('/var/lib/lab/let-go')) {
                usleep(50_000);
            }
        } else {
            // One call, so that a signal cuts it short.
            usleep((int) ceil($this->seconds * 1e6));
        }

        Lab::record($record + ['event' => 'end', 'actual' => (hrtime(true) - $start) / 1e9]);
    }
}
