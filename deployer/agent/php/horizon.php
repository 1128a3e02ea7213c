<?php

// Horizon's own records in Redis, and its terminate command.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Support\Str;

/** The names of the supervisors that should have workers. */
$planned = fn (string $environment) => array_keys(array_filter(
    DeployerQueues::horizonSupervisors($environment) ?? [], fn ($options) => ($options['maxProcesses'] ?? $options['processes'] ?? 1) > 0
));

return [
    'masters' => function ($app) use ($planned) {
        if (! config('database.redis.horizon') && ! config('database.redis.clusters.horizon')) {
            return [];
        }
        $redis = $app['redis']->connection('horizon');
        $masters = [];
        foreach ($redis->zrange('masters', 0, -1) as $name) {
            if (! $master = $redis->hgetall("master:$name")) {
                continue;
            }
            $names = array_map(fn ($short) => "$name:$short", $planned((string) ($master['environment'] ?? config('app.env'))));
            $supervisors = $pauses = [];
            foreach ([...$names, ...json_decode($master['supervisors'], true)] as $supervisor) {
                $supervisors[$supervisor] = (object) json_decode($redis->hget("supervisor:$supervisor", 'processes') ?: '{}', true);
                if ($status = $redis->hget("supervisor:$supervisor", 'status')) {
                    $pauses[$supervisor] = $status === 'paused';
                }
            }
            $masters[] = [
                'name' => $name,
                'pid' => (int) $master['pid'],
                'paused' => $master['status'] === 'paused',
                'ours' => (bool) preg_match('/^'.preg_quote(Str::slug(gethostname()), '/').'-\w{4}$/', $name),
                'matched' => str_starts_with($name, Str::slug(gethostname())),
                'supervisors' => (object) $supervisors,
                'pauses' => (object) $pauses, // horizon:pause-supervisor pauses one alone.
            ];
        }

        return $masters;
    },

    'terminate' => function ($app) {
        // The command also writes the restart stamp, which would restart the workers that have just been replaced.
        $store = config('cache.default');
        config(['cache.stores.deployer' => ['driver' => 'array'], 'cache.default' => 'deployer']);
        try {
            $app->make(Kernel::class)->call('horizon:terminate');
        } finally {
            config(['cache.default' => $store]);
        }
    },
];
