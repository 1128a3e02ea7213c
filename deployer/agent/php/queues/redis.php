<?php

// Redis that only the app's own client can reach: a cluster, or Sentinel. The client sends the scripts that it runs.

/** For each server that holds keys, a function that sends it a raw command. */
$servers = function ($client): array {
    if ($client instanceof Predis\Client) {
        $nodes = $client->getConnection() instanceof Traversable ? iterator_to_array($client, false) : [$client];

        return array_map(fn ($node) => fn (...$words) => $node->executeRaw($words), $nodes);
    }

    return method_exists($client, '_masters')
        ? array_map(fn ($master) => fn (...$words) => $client->rawCommand($master, ...$words), $client->_masters())
        : [fn (...$words) => $client->rawCommand(...$words)];
};

// phpredis answers an error with false.
$checked = function ($answer, $client) {
    if (! is_array($answer)) {
        throw new DeployerFailure('Redis refused a command: '.(is_string($answer) ? $answer : $client->getLastError()));
    }

    return $answer;
};

$run = fn ($redis, string $script, array $keys, array $arguments = []) => $checked(
    $redis->eval($script, count($keys), ...$keys, ...$arguments), $redis->client()
);

return [
    // Null if it takes too long.
    'keys' => function ($app, $given) use ($servers, $checked) {
        $client = $app['redis']->connection($given['redis'])->client();
        $deadline = time() + $given['limit'];
        $found = [];
        foreach ($servers($client) as $send) {
            $cursor = '0';
            do {
                if (time() > $deadline) {
                    return null;
                }
                [$cursor, $found[]] = $checked($send('SCAN', $cursor, 'MATCH', $given['match'], 'COUNT', $given['step']), $client);
            } while ($cursor);
        }

        return array_merge(...$found);
    },

    'each_key' => fn ($app, $given) => array_map(
        fn ($key) => $run($app['redis']->connection($given['redis']), $given['script'], [$key]), $given['keys']
    ),

    // Where Laravel adds the hash tag itself, `mail` and `{mail}` are one queue: it is read once, with an alias.
    'each_queue' => function ($app, $given) use ($run) {
        $queue = $app['queue']->connection($given['connection']);
        $rows = [];
        foreach ($given['names'] as $name) {
            try {
                $key = DeployerStores::queueKey($queue, $name);
                $other = preg_match('/^\{(.+)\}$/s', $name, $bare) ? $bare[1] : '{'.$name.'}';
                $rows[$key] ??= [
                    'name' => $name,
                    'alias' => rescue(fn () => DeployerStores::queueKey($queue, $other), null, false) === $key ? $other : null,
                    'answer' => $run($queue->getConnection(), $given['script'], [$key, "$key:delayed", "$key:reserved"], $given['values']),
                ];
            } catch (Throwable $error) {
                $rows[] = ['name' => $name, 'error' => trim($error->getMessage().' '.($error instanceof DeployerFailure ? $error->fix : ''))];
            }
        }

        return array_values($rows);
    },
];
