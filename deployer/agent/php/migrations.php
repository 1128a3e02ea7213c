<?php

// Which migrations are pending. They are read on the agent's side, in release/migrations/.

use Illuminate\Database\Migrations\Migration;
use Illuminate\Support\Str;

$chooses = function (string $name, string $path): bool {
    $source = file_get_contents($path);
    $mayChoose = preg_match('/shouldRun|\{\s*use\s/', $source) || ! preg_match('/\bextends\s+Migration\b/', $source);
    if (! $mayChoose || ! method_exists(Migration::class, 'shouldRun')) { // Laravel asks from 12.4 on.
        return true;
    }
    static $loaded = [];
    try {
        $class = Str::studly(implode('_', array_slice(explode('_', $name), 4)));
        $loaded[$path] ??= require_once $path;
        $migration = is_object($loaded[$path]) ? $loaded[$path] : new $class;

        return ! $migration instanceof Migration || $migration->shouldRun();
    } catch (Throwable $error) { // It may ask about a table that an earlier migration is to make.
        return true;
    }
};

// Only a migrator knows what the app gave to withoutMigrations(). This one chooses, and runs nothing.
$notLeftOut = function ($app, array $files): array {
    $noneRan = new class($app['db'], '') extends Illuminate\Database\Migrations\DatabaseMigrationRepository
    {
        public function getRan()
        {
            return [];
        }
    };

    return (new class($noneRan, $app['db'], $app['files']) extends Illuminate\Database\Migrations\Migrator
    {
        public function requireFiles(array $files) {}

        public function runPending(array $migrations, array $options = []) {}
    })->run(array_values($files));
};

return [
    'status' => function ($app) use ($chooses, $notLeftOut) {
        $migrator = $app['migrator'];
        $directories = [...$migrator->paths(), $app->databasePath('migrations')];
        try {
            $ran = $migrator->repositoryExists() ? $migrator->getRepository()->getRan() : [];
        } catch (Throwable $error) {
            $fix = 'Check that it is running, and its settings in .env. An app with no database needs `migrate.when = "never"`.';
            throw new DeployerFailure('The release cannot reach its database.', $fix, $error);
        }
        $files = array_diff_key($migrator->getMigrationFiles($directories), array_flip($ran));
        $pending = [];
        foreach ($notLeftOut($app, $files) as $path) {
            $name = $migrator->getMigrationName($path);
            $pending[] = ['name' => $name, 'path' => $path, 'is_skipped' => ! $chooses($name, $path)];
        }
        $table = config('database.migrations');

        return [
            'pending' => $pending,
            'ran' => $ran,
            'directories' => array_values(array_filter(array_map('realpath', $directories))),
            'dump' => $app->databasePath('schema/'.config('database.default').'-schema'),
            'table' => is_array($table) ? $table['table'] ?? 'migrations' : $table,
        ];
    },
];
