<?php

namespace App\HorizonStandIn;

/** Heartbeats in Redis: a hash for each process, and a sorted set of their names by time. */
class Records
{
    private function __construct(private string $kind, private int $lifetime)
    {
    }

    public static function masters(): self
    {
        return new self('master', 15);
    }

    public static function supervisors(): self
    {
        return new self('supervisor', 30);
    }

    public function save(string $name, bool $paused, array $fields): void
    {
        $fields += ['name' => $name, 'pid' => getmypid(), 'status' => $paused ? 'paused' : 'running'];

        $this->redis()->hmset("{$this->kind}:$name", $fields);
        $this->redis()->expire("{$this->kind}:$name", $this->lifetime);
        $this->redis()->zadd("{$this->kind}s", time(), $name);
    }

    public function find(string $name): array
    {
        return $this->redis()->hgetall("{$this->kind}:$name");
    }

    public function live(): array
    {
        $names = $this->redis()->zrangebyscore("{$this->kind}s", (string) (time() - $this->lifetime + 1), '+inf');

        return array_filter(array_map([$this, 'find'], $names));
    }

    public function remove(string $name): void
    {
        $this->redis()->del("{$this->kind}:$name");
        $this->redis()->zrem("{$this->kind}s", $name);
    }

    public function dropSilent(): void
    {
        $this->redis()->zremrangebyscore("{$this->kind}s", '-inf', (string) (time() - 14));
    }

    private function redis()
    {
        return app('redis')->connection('horizon');
    }
}
