<?php

// The ping itself: a queued closure, so that the app needs no class of ours. ping.php gives it its variables.

return static function () use ($connection, $reply, $until) {
    $queue = app('queue')->connection($connection);
    $answer = json_encode(['host' => gethostname(), 'release' => basename(realpath(base_path())), 'pid' => getmypid()]);
    if ($queue instanceof \Illuminate\Queue\RedisQueue) {
        $queue->getConnection()->setex($reply, 300, $answer);
    } elseif (! $queue instanceof \Illuminate\Queue\DatabaseQueue) {
        app('cache')->put($reply, $answer, 300);
    } elseif (time() < $until) {
        $queue->pushRaw($answer, $reply);
    }
};
