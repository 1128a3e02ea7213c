<?php

namespace App\HorizonStandIn;

use Illuminate\Queue\Console\WorkCommand;

/** The framework's own worker, under Horizon's name. */
class Work extends WorkCommand
{
    public function __construct($worker, $cache)
    {
        $this->signature = str_replace('queue:work', 'horizon:work', $this->signature).' {--supervisor=}';

        parent::__construct($worker, $cache);
    }

    public function handle()
    {
        // With fast termination a worker outlives its supervisor, and so the pipe that it prints to.
        ignore_user_abort((bool) config('horizon.fast_termination'));

        parent::handle();
    }
}
