<?php

// Which sites deploy with this app's default Redis queue. Each notes itself beside the queue, under the same prefix.

$run = function ($app, string $script, array $arguments = []): array {
    $config = config('queue.connections.'.config('queue.default'));

    return DeployerRedis::run($app['redis']->connection($config['connection'] ?? null), $script, ['deployer:sites:'.($config['queue'] ?? 'default')], $arguments);
};

return [
    'claims' => fn ($app) => (object) array_column(array_chunk($run($app, "return redis.call('hgetall', KEYS[1])"), 2), 1, 0),

    'claim' => fn ($app, $given) => $run($app, "return {redis.call('hset', KEYS[1], ARGV[1], ARGV[2])}", [$given['site'], $given['details']]),

    'withdraw' => fn ($app, $given) => $run($app, "return {redis.call('hdel', KEYS[1], unpack(ARGV))}", $given['sites']),
];
