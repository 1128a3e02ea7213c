<?php

// Tells artisan-deployer which release answered. It does nothing without the site's secret, of which this is the hash.
if (isset($_SERVER['HTTP_X_DEPLOYER_TOKEN']) && hash_equals('__HASH__', hash('sha256', $_SERVER['HTTP_X_DEPLOYER_TOKEN']))) {
    $release = dirname(__DIR__, __DEPTH__);
    header('Cache-Control: no-store');
    header('X-Deployer-Beacon: '.base64_encode(json_encode([
        'release' => basename($release),
        'script' => $_SERVER['SCRIPT_FILENAME'] ?? '',
        'pid' => getmypid(),
        'writable' => is_writable("$release/storage/logs"),
    ])));
    if (isset($_SERVER['HTTP_X_DEPLOYER_FORGET'])) {
        // This PHP process remembers where `current` led. OPcache remembers it for all of them.
        clearstatcache(true);
        if (function_exists('opcache_invalidate')) {
            foreach (json_decode(base64_decode($_SERVER['HTTP_X_DEPLOYER_FORGET']), true) as $script) {
                @opcache_invalidate($script, true);
            }
        }
        usleep(20000); // Stay busy, so that the requests sent beside this one reach the other processes.
        exit;
    }
    unset($release);
}
