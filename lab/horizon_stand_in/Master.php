<?php

namespace App\HorizonStandIn;

use Illuminate\Support\Arr;
use Illuminate\Support\Str;
use InvalidArgumentException;

class Master extends Daemon
{
    protected $signature = 'horizon {--environment=}';

    private string $id;

    private string $environment;

    /** Arguments of the supervisors that start in the next round, by name. */
    private array $due = [];

    private array $planned = [];

    private array $supervisors = [];

    public function handle()
    {
        $this->id = Str::slug(gethostname()).'-'.Str::random(4);
        $this->environment = $this->option('environment') ?? config('horizon.env') ?? config('app.env');

        $plan = Arr::first(config('horizon.environments'), fn ($_, $pattern) => Str::is($pattern, $this->environment));
        foreach (is_null($plan) ? [] : array_replace_recursive(config('horizon.defaults', []), $plan) as $key => $settings) {
            $this->plan("{$this->id}:$key", $settings);
        }

        $this->line('The Horizon stand-in has started.');
        pcntl_signal(SIGINT, fn () => $this->leave());
        $this->loop();
    }

    protected function children(): array
    {
        return $this->supervisors;
    }

    protected function tend(): void
    {
        foreach ($this->due as $name => $arguments) {
            ($this->supervisors[$name] = new Child($arguments, base_path()))->keepUp();
        }
        $this->due = [];

        foreach ($this->supervisors as $name => $child) {
            if (! $child->running() && microtime(true) >= $child->restUntil) {
                unset($this->supervisors[$name]);
                if (! in_array($child->process->getExitCode(), [0, 2, 13])) {
                    Records::supervisors()->remove($name);
                    $this->due[$name] = $this->planned[$name];
                }
            }
        }
    }

    protected function heartbeat(): void
    {
        $fields = ['environment' => $this->environment, 'supervisors' => json_encode(array_keys($this->supervisors))];
        Records::masters()->save($this->id, $this->paused, $fields);
        Records::masters()->dropSilent();
        Records::supervisors()->dropSilent();
    }

    protected function leave(): void
    {
        $timeouts = array_map(fn ($record) => json_decode($record['options'])->timeout, Records::supervisors()->live());
        $this->signalChildren(SIGTERM);
        array_map([Records::supervisors(), 'remove'], array_keys($this->supervisors));
        Records::masters()->remove($this->id);

        $deadline = microtime(true) + max([0, ...$timeouts]);
        while ($this->stillRunning($this->supervisors) && microtime(true) < $deadline) {
            sleep(1);
        }
        if (config('horizon.fast_termination')) {
            cache()->forget('horizon:terminate:wait');
        }

        exit(0);
    }

    private function plan(string $name, array $settings): void
    {
        $flags = Supervisor::FLAGS;
        foreach ($settings as $key => $value) {
            $flag = Str::kebab(Str::camel($key));
            $flag = ['processes' => 'max-processes', 'max-tries' => 'tries'][$flag] ?? $flag;
            if (array_key_exists($flag, $flags)) {
                $flags[$flag] = is_array($value) ? implode(',', $value) : $value;
            }
        }
        $flags['parent-id'] = getmypid();
        $flags['queue'] ??= config("queue.connections.{$settings['connection']}.queue");

        if ($flags['min-processes'] < 1) {
            throw new InvalidArgumentException("$name needs a minProcesses of 1 or more");
        }
        if ($flags['max-processes'] > 0) {
            $arguments = ['horizon:supervisor', $name, $settings['connection'], ...Child::flags($flags)];
            $this->due[$name] = $this->planned[$name] = $arguments;
        }
    }
}
