<?php

// Loaded by a new release's bootstrap/app.php while Composer's scripts run. See tree/stand_in_cache.py.
// Every cache store lives in memory. The config is left as it is, so a script may cache it.

return function (string $deployerBootstrap) {
    $deployerStandIn = true;
    $app = require $deployerBootstrap;

    $standIn = function ($cache) use ($app) {
        foreach ((array) $app['config']['cache.stores'] as $name => $store) {
            if (is_string($store['driver'] ?? null)) {
                $cache->extend($store['driver'], function () use ($cache) {
                    return $cache->repository(new class extends Illuminate\Cache\ArrayStore
                    {
                        // What only the real store has, such as the setConnection() that Redis sessions call.
                        public function __call($method, $arguments)
                        {
                            return $this;
                        }
                    });
                })->forgetDriver($name);
            }
        }
    };
    if ($app instanceof Illuminate\Foundation\Application) {
        $app->afterResolving('cache', $standIn);
        // Again, since a provider may have added a driver of its own.
        $app->booted(function () use ($app, $standIn) {
            $app->resolved('cache') && $standIn($app['cache']);
        });
    }

    return $app;
};
