<?php

// Pauses and locks. Each change is read back, since the artisan commands exit 0 whatever happened.

use Illuminate\Cache\DatabaseStore;
use Illuminate\Cache\RedisStore;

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

$isPaused = fn ($app, array $queue) => (bool) $app['queue']->isPaused($queue['connection'], $queue['queue']);

/** The owners of those that never expire, by key. */
$redisLocks = function (RedisStore $store, ?array $keys): array {
    // One pattern for laravel_unique and laravel-queue, since each would take a pass over the database.
    $keys ??= DeployerRedis::keys($store->lockConnection(), $store->getPrefix(), 'laravel?[uq][nu][ie][qu][ue]*');
    sort($keys);
    $read = "return redis.call('ttl', KEYS[1]) == -1 and {redis.call('get', KEYS[1])} or {}";

    return collect($keys)->take(5000)
        ->mapWithKeys(fn ($key) => [$key => DeployerRedis::run($store->lockConnection(), $read, [$store->getPrefix().$key])[0] ?? null])
        ->whereNotNull()->all();
};

/** The database gives a day to a lock that asked for no expiry. The owners of long ones, by key. */
$tableLocks = fn (string $prefix) => DeployerStores::locks()->where('key', 'like', '%laravel%')->where('expiration', '>', time() + 3600)->limit(1000)->get()
    ->filter(fn ($lock) => str_starts_with($lock->key, $prefix))
    ->mapWithKeys(fn ($lock) => [substr($lock->key, strlen($prefix)) => $lock->owner])->all();

return [
    'is_paused' => $isPaused,

    // Returns whether each queue is paused now.
    'pause' => function ($app, $given) use ($isPaused) {
        if ($given['everything'] && ! $given['paused']) {
            $app['cache']->forget('illuminate:queues:paused');
        }

        return array_map(function ($queue) use ($app, $given, $isPaused) {
            $app['queue']->{$given['paused'] ? 'pause' : 'resume'}($queue['connection'], $queue['queue']);

            return $isPaused($app, $queue);
        }, $given['queues']);
    },

    'locks' => fn ($app, $given) => ($store = $app['cache']->getStore()) instanceof RedisStore
        ? $redisLocks($store, $given['among']) : $tableLocks($store->getPrefix()),

    'release_lock' => fn ($app, $given) => tap(
        $isLocked($app, $given['key']), fn ($isHeld) => $isHeld && $app['cache']->lock($given['key'])->forceRelease()
    ),
];
