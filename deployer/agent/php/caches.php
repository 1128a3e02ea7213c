<?php

// Builds a release's caches in one process. It never touches the app's own cache.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Filesystem\Filesystem;

return [
    'build' => function ($app, $given) {
        $kernel = $app->make(Kernel::class);
        $commands = $given['commands'];
        // view:cache first empties its directory, and a shared one is in use by the live release.
        $ownViews = str_starts_with((string) realpath((string) config('view.compiled')), getcwd().'/');
        if (! $ownViews || ! array_filter(config('view.paths', []), 'is_dir')) {
            $commands = array_values(array_diff($commands, ['view:cache']));
        }
        // A release without a single link to make may have no such setting.
        $links = config('filesystems.links') ?? [public_path('storage') => storage_path('app/public')];
        if (is_dir(public_path()) && array_filter(array_keys($links), fn ($link) => ! is_link($link) && ! file_exists($link))) {
            array_unshift($commands, 'storage:link');
        }

        foreach ($commands as $command) {
            try {
                $code = $kernel->call($command);
            } catch (Throwable $error) {
                throw new DeployerFailure("artisan $command failed.", "Run it locally to see why.", $error);
            }
            if ($code !== 0) {
                throw new DeployerFailure("artisan $command failed with exit code $code: ".trim($kernel->output()));
            }
        }

        // A view as new as its compiled file counts as changed, and Laravel then calls touch(), which only the owner may.
        foreach (in_array('view:cache', $commands) ? (new Filesystem)->files(config('view.compiled')) : [] as $compiled) {
            $source = preg_match('~/\*\*PATH (.+) ENDPATH\*\*/ \?>$~', $compiled->getContents(), $found) ? $found[1] : '';
            if (is_file($source) && filemtime($source) >= $compiled->getMTime()) {
                touch($compiled->getPathname(), filemtime($source) + 1);
            }
        }

        return $commands;
    },

    // What packages add to `artisan optimize`, from Laravel 11.27. As there, an exit code stops nothing: it is returned.
    'optimize_packages' => function ($app) {
        $failed = [];
        foreach (Illuminate\Support\ServiceProvider::$optimizeCommands ?? [] as $command) {
            try {
                $app->make(Kernel::class)->call($command) === 0 || $failed[] = $command;
            } catch (Throwable $error) {
                throw new DeployerFailure("artisan $command failed.", 'Mend it, or take "packages" out of build.caches.', $error);
            }
        }

        return $failed;
    },
];
