<?php

namespace App\HorizonStandIn;

use Illuminate\Support\Arr;
use Illuminate\Support\Str;

class Supervisor extends Daemon
{
    /** Defaults, in the order of the command line. */
    const WORKER_FLAGS = [
        'backoff' => 0, 'max-time' => 0, 'max-jobs' => 0, 'memory' => 128, 'queue' => null, 'sleep' => 3,
        'timeout' => 60, 'tries' => 0, 'rest' => 0, 'force' => false,
    ];

    const FLAGS = [
        'workers-name' => 'default', 'balance' => 'off', 'max-processes' => 1, 'min-processes' => 1, 'nice' => 0,
        'balance-cooldown' => 3, 'balance-max-shift' => 1, 'parent-id' => 0, 'auto-scaling-strategy' => 'time',
    ] + self::WORKER_FLAGS;

    /** Lists of Child, by the queues that they work. */
    private array $pools = [];

    /** Workers that were scaled away, each with the time at which it is killed. */
    private array $retiring = [];

    private float $nextScaling = 0;

    public function __construct()
    {
        $flags = array_map(fn ($flag) => $flag === 'force' ? '{--force}' : "{--$flag=}", array_keys(self::FLAGS));
        $this->signature = 'horizon:supervisor {name} {connection} '.implode(' ', $flags);

        parent::__construct();
    }

    public function handle()
    {
        if (Records::supervisors()->find($this->argument('name'))) {
            return 13;
        }
        proc_nice((int) $this->option('nice'));

        $balanced = in_array($this->option('balance'), ['simple', 'auto']);
        $queues = $balanced ? explode(',', $this->option('queue')) : [$this->option('queue')];
        $atFirst = intdiv($this->option('min-processes') + $this->option('max-processes'), 2);
        foreach ($queues as $queue) {
            $this->pools[$queue] = [];
            $this->resize($queue, intdiv($atFirst, count($queues)));
        }

        $this->loop();
    }

    protected function children(): array
    {
        return Arr::flatten($this->pools);
    }

    protected function orphaned(): bool
    {
        return $this->option('parent-id') > 1 && posix_getppid() <= 1;
    }

    protected function tend(): void
    {
        foreach ($this->retiring as $index => [$child, $deadline]) {
            if (! $child->running()) {
                unset($this->retiring[$index]);
            } elseif (microtime(true) >= $deadline) {
                $child->process->stop();
            }
        }
        if (microtime(true) >= $this->nextScaling) {
            $this->nextScaling = microtime(true) + $this->option('balance-cooldown');
            $this->scale();
        }
        foreach ($this->children() as $child) {
            $child->keepUp();
        }
    }

    protected function heartbeat(): void
    {
        $options = ['name' => $this->argument('name'), 'connection' => $this->argument('connection')];
        foreach (array_keys(self::FLAGS) as $flag) {
            $options[$flag === 'tries' ? 'maxTries' : Str::camel($flag)] = $this->option($flag);
        }
        $options['autoScalingStrategy'] = $options['balance'] === 'auto' ? $options['autoScalingStrategy'] : null;
        $slots = collect($this->pools)->mapWithKeys(fn ($pool, $queue) => ["{$options['connection']}:$queue" => count($pool)]);

        Records::supervisors()->save($options['name'], $this->paused, [
            'master' => Str::beforeLast($options['name'], ':'),
            'processes' => json_encode($slots),
            'options' => json_encode($options),
        ]);
    }

    protected function leave(): void
    {
        Records::supervisors()->remove($this->argument('name'));
        $this->signalChildren(SIGTERM);

        if (! config('horizon.fast_termination') || cache()->get('horizon:terminate:wait')) {
            while ($this->stillRunning([...$this->children(), ...array_column($this->retiring, 0)])) {
                sleep(1);
            }
        }

        exit(0);
    }

    /** Shares out the workers by the number of waiting jobs, whatever the strategy: there are no run times here. */
    private function scale(): void
    {
        [$least, $most, $step] = array_map([$this, 'option'], ['min-processes', 'max-processes', 'balance-max-shift']);
        $most = max($most, count($this->pools));
        $connection = app('queue')->connection($this->argument('connection'));
        $ready = fn ($queue) => method_exists($connection, 'pendingSize')
            ? $connection->pendingSize($queue) : $connection->getConnection()->llen("queues:$queue");
        $waiting = [];
        foreach (array_keys($this->pools) as $queues) {
            $waiting[$queues] = array_sum(array_map($ready, explode(',', $queues)));
        }
        asort($waiting);

        foreach ($waiting as $queues => $jobs) {
            $share = $this->option('balance') === 'simple' ? 1 / count($waiting) : $jobs / max(1, array_sum($waiting));
            $wanted = max($least, min(ceil($most * $share), $most - (count($waiting) - 1) * $least));
            $size = count($this->pools[$queues]);
            $room = max(0, $most - count($this->children()) - count($this->retiring));
            $this->resize($queues, (int) ($size + max(-$step, min($wanted - $size, $step, $room))));
        }
    }

    private function resize(string $queues, int $size): void
    {
        $flags = ['name' => $this->option('workers-name'), 'supervisor' => $this->argument('name')];
        foreach (array_keys(self::WORKER_FLAGS) as $flag) {
            $flags[$flag] = $flag === 'queue' ? $queues : $this->option($flag);
        }
        $arguments = ['horizon:work', $this->argument('connection'), ...Child::flags($flags)];

        while (count($this->pools[$queues]) < $size) {
            $this->pools[$queues][] = new Child($arguments, null, (bool) config('horizon.fast_termination'));
        }
        while (count($this->pools[$queues]) > $size) {
            $oldest = array_shift($this->pools[$queues]);
            $oldest->signal(SIGTERM);
            $this->retiring[] = [$oldest, microtime(true) + $this->option('timeout')];
        }
    }
}
