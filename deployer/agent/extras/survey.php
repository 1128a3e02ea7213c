<?php

// The migrations that have run, and the directories that new ones would come from.

return [
    'migrations' => function ($app) {
        $migrator = $app['migrator'];
        $directories = [...$migrator->paths(), $app->databasePath('migrations')];

        return [
            'ran' => $migrator->repositoryExists() ? $migrator->getRepository()->getRan() : [],
            'directories' => array_values(array_filter(array_map('realpath', $directories))),
        ];
    },
];
