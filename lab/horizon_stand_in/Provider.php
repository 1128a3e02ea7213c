<?php

namespace App\HorizonStandIn;

use Illuminate\Redis\Connections\Connection;
use Illuminate\Support\Facades\Artisan;
use Illuminate\Support\ServiceProvider;
use Illuminate\Support\Str;

/** A stand-in for Laravel Horizon: its processes, signals and Redis records, with no dashboard or metrics. */
class Provider extends ServiceProvider
{
    public function register()
    {
        [$use, $prefix] = [config('horizon.use', 'default'), config('horizon.prefix') ?: 'horizon:'];
        $nodes = config("database.redis.clusters.$use");
        // On a Laravel that knows hash tags, the records live on the whole cluster, in one slot.
        if ($nodes && method_exists(Connection::class, 'hasHashTag')) {
            $nodes['options']['prefix'] = Connection::hasHashTag($prefix) ? $prefix : '{'.$prefix.'}';
            config(['database.redis.clusters.horizon' => $nodes]);
        } else {
            $connection = $nodes[0] ?? config("database.redis.$use");
            $connection['options']['prefix'] = $prefix;
            config(['database.redis.horizon' => $connection]);
        }

        $this->app->bind(Work::class, fn ($app) => new Work($app['queue.worker'], $app['cache.store']));
    }

    public function boot()
    {
        $this->commands([Master::class, Supervisor::class, Work::class]);

        Artisan::command('horizon:pause', fn () => Provider::signalMasters($this, SIGUSR2));
        Artisan::command('horizon:continue', fn () => Provider::signalMasters($this, SIGCONT));

        Artisan::command('horizon:terminate {--wait}', function () {
            if (config('horizon.fast_termination')) {
                cache()->forever('horizon:terminate:wait', $this->option('wait'));
            }
            Provider::signalMasters($this, SIGTERM);
            cache()->forever('illuminate:queue:restart', time());
        });

        Artisan::command('horizon:status', function () {
            $states = array_column(Records::masters()->live(), 'status');
            $code = $states ? (int) in_array('paused', $states) : 2;
            $this->line('Horizon is '.['running', 'paused', 'inactive'][$code].'.');

            return $code;
        });
    }

    /** As in Horizon, web1 also matches web10, and a signal that fails does not change the exit code. */
    public static function signalMasters($command, int $signal): void
    {
        foreach (Records::masters()->live() as $master) {
            if (str_starts_with($master['name'], Str::slug(gethostname()))) {
                $command->line((posix_kill($master['pid'], $signal) ? 'Signalled ' : 'Failed to signal ').$master['pid']);
            }
        }
    }
}
