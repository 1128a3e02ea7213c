<?php

// Where the app keeps files, as its config has it.

$paths = fn (array $settings, string $driver, string $key) => array_values(array_filter(array_map(
    fn ($each) => is_array($each) && ($each['driver'] ?? null) === $driver ? $each[$key] ?? null : null, $settings
), fn ($path) => is_string($path) && $path !== ''));

return [
    'places' => fn () => [
        'disks' => $paths((array) config('filesystems.disks'), 'local', 'root'),
        'caches' => array_merge($paths((array) config('cache.stores'), 'file', 'path'), array_filter([config('view.compiled')])),
    ],
];
