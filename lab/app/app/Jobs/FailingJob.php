<?php

namespace App\Jobs;

use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Queue\InteractsWithQueue;
use RuntimeException;

class FailingJob implements ShouldQueue
{
    use InteractsWithQueue, Queueable;

    public function __construct(public string $id)
    {
    }

    public function handle()
    {
        throw new RuntimeException("Job {$this->id} failed on purpose");
    }
}
