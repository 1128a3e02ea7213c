<?php

namespace App\OctaneStandIn;

use Illuminate\Support\Facades\Artisan;
use Illuminate\Support\ServiceProvider;

/** A stand-in for Laravel Octane on Swoole: its processes, state file and signals. server.php is the server. */
class Provider extends ServiceProvider
{
    public function boot()
    {
        Artisan::command('octane:start {--server=} {--port=8000} {--workers=2} {--task-workers=}', function () {
            $stateFile = config('octane.state_file', storage_path('logs/octane-server-state.json'));
            if (Provider::running($stateFile)) {
                $this->error('Server is already running.');

                return 1;
            }
            $argv = [PHP_BINARY, 'server.php', $stateFile, $this->option('port'), $this->option('workers')];
            $server = proc_open($argv, [], $pipes, __DIR__, ['APP_BASE_PATH' => base_path(), 'LARAVEL_OCTANE' => '1'] + getenv());

            pcntl_async_signals(true);
            pcntl_signal(SIGTERM, fn () => exit(Provider::stop($stateFile)));
            while (proc_get_status($server)['running']) {
                usleep(500000);
            }
            Provider::stop($stateFile);

            return 1;
        });
    }

    /** The server that the state file names, which may be another instance's. */
    public static function running(string $stateFile): array
    {
        $state = json_decode(@file_get_contents($stateFile) ?: '[]', true);

        return $state && posix_kill($state['managerProcessId'], 0) ? $state : [];
    }

    /** With no regard for running requests. */
    public static function stop(string $stateFile): int
    {
        if ($state = self::running($stateFile)) {
            exec("pgrep -P {$state['managerProcessId']}", $workers);
            foreach ([...array_values($state), ...$workers] as $pid) {
                posix_kill((int) $pid, SIGKILL);
            }
        }
        @unlink($stateFile);

        return 0;
    }
}
