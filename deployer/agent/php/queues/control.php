<?php

// Pauses and locks. Each change is read back, since the artisan commands exit 0 whatever happened.

use Illuminate\Cache\DatabaseStore;
use Illuminate\Cache\RedisStore;
use Illuminate\Queue\Worker;

$isLocked = function ($app, string $key): bool {
    $store = $app['cache']->getStore();
    if ($store instanceof RedisStore) {
        return (bool) $store->lockConnection()->exists($store->getPrefix().$key);
    }
    if ($store instanceof DatabaseStore) {
        return DeployerStores::locks()->where('key', $store->getPrefix().$key)->exists();
    }

    return ! $app['cache']->lock($key, 1)->get(fn () => true);
};

return [
    'can_pause' => fn ($app) => method_exists($app['queue'], 'isPaused') && (Worker::$pausable ?? true),

    // Returns whether each queue is paused now.
    'pause' => function ($app, $given) {
        if ($given['everything'] && ! $given['paused']) {
            $app['cache']->forget('illuminate:queues:paused');
        }

        return array_map(function ($queue) use ($app, $given) {
            $app['queue']->{$given['paused'] ? 'pause' : 'resume'}(...$queue);

            return (bool) $app['queue']->isPaused(...$queue);
        }, $given['queues']);
    },

    'release_lock' => fn ($app, $given) => tap(
        $isLocked($app, $given['key']), fn ($isHeld) => $isHeld && $app['cache']->lock($given['key'])->forceRelease()
    ),
];
