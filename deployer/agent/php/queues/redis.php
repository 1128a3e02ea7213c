<?php

// Reading Redis queues with the app's own client. Each command takes a time that does not grow with a queue's length.

// A script, so that a job that moves between the three keys is seen once, and only a few fields of a payload travel.
// Redis shuffles them when a worker takes the job, so they lie on either side of the job's own data.
// Redis serves nobody else meanwhile, so the script stops at a budget of bytes.
$script = <<<'LUA'
    local list, delayed, reserved, now, sample = KEYS[1], KEYS[2], KEYS[3], ARGV[1], tonumber(ARGV[2])
    local function brief(payload)
        local head, tail = payload:sub(1, 800), payload:sub(-300)
        local is_in_order = head:find('^{"uuid":"[^"]*","displayName":') and tail:find('"attempts":0', 1, true)
        if is_in_order then return head .. '\n' .. tail end
        if #payload > 32000 then payload = payload:sub(1, 16000) .. '\n' .. payload:sub(-16000) end
        local fields = {}
        for _, name in ipairs{'displayName', 'commandName', 'timeout', 'createdAt', 'pushedAt', 'attempts', 'delay'} do
            local from, to = payload:find('"' .. name .. '":', 1, true)
            local last = from and select(2, payload:find('^"[^"]*"', to + 1))
            while last and #payload:sub(from, last - 1):match('\\*$') % 2 == 1 do
                last = payload:find('"', last + 1, true)
            end
            last = last or from and select(2, payload:find('^[%w.]+', to + 1))
            fields[#fields + 1] = last and payload:sub(from, last)
        end
        return '{' .. table.concat(fields, ',') .. '}'
    end
    local budget = 1000000
    local function briefs(command, key, count, at_least)
        local found = {}
        while #found < count and (budget > 0 or #found < at_least) do
            local payload = redis.call(command, key, #found, #found)[1]
            if not payload then break end
            budget = budget - #payload
            found[#found + 1] = #payload > 1100 and brief(payload) or payload
        end
        return found
    end
    local function due(key)
        return {redis.call('zcard', key), redis.call('zcount', key, '-inf', now),
            redis.call('zrange', key, 0, 0, 'withscores')[2] or now}
    end
    local running = briefs('zrange', reserved, 500, 0)
    local first = briefs('lrange', list, sample, 1)
    return {redis.call('llen', list), due(delayed), due(reserved), first, briefs('zrange', delayed, sample, 0), running}
    LUA;

$read = function ($queue, string $name, ?string $alias, int $sample) use ($script): array {
    $now = time();
    [$waiting, $delayed, $reserved, $first, $later, $running] = DeployerRedis::runOnQueue($queue, $name, $script, ["$now", "$sample"]);

    return [
        'counts' => [
            'name' => $name,
            'alias' => $alias,
            'waiting' => $waiting,
            'delayed' => $delayed[0] - $delayed[1],
            'overdue' => $delayed[1],
            'overdue_for' => max(0, $now - $delayed[2]),
            'reserved' => $reserved[0],
            'expired' => $reserved[1],
            'expired_for' => max(0, $now - $reserved[2]),
        ],
        'waiting' => $first,
        'delayed' => $later,
        'running' => $running,
        'read_at' => microtime(true),
    ];
};

return [
    'names' => fn ($app, $given) => DeployerQueues::names($given['connection']),

    // Where Laravel adds the hash tag itself, `mail` and `{mail}` are one queue: it is read once, with an alias.
    'redis_queues' => function ($app, $given) use ($read) {
        $queue = $app['queue']->connection($given['connection']);
        $rows = [];
        foreach ($given['names'] as $name) {
            try {
                $key = DeployerStores::queueKey($queue, $name);
                $other = preg_match('/^\{(.+)\}$/s', $name, $bare) ? $bare[1] : '{'.$name.'}';
                $isAlias = rescue(fn () => DeployerStores::queueKey($queue, $other), null, false) === $key;
                $rows[$key] ??= $read($queue, $name, $isAlias ? $other : null, $given['sample']);
            } catch (Throwable $error) {
                $rows[] = ['counts' => ['name' => $name], 'error' => trim($error->getMessage().' '.($error instanceof DeployerFailure ? $error->fix : ''))];
            }
        }

        return array_values($rows);
    },
];
