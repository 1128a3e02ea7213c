<?php

// A stand-in for Swoole's process mode. The master has the connections, and its manager keeps the workers alive.

[, $stateFile, $port, $count] = $argv;
$master = getmypid();
$inside = "unix://\0octane-stand-in-$master";
$queue = stream_socket_server($inside);
$door = stream_socket_server("tcp://127.0.0.1:$port") or exit(1); // Every process has it, and so keeps the port open.

function title(string $role): void
{
    cli_set_process_title("swoole_http_server: $role process for Lab");
}

/** Boots the app once, from wherever APP_BASE_PATH leads now. SIGTERM ends it between two requests. */
function work($queue, int $master): void
{
    pcntl_sigprocmask(SIG_BLOCK, [SIGTERM]);
    try {
        require getenv('APP_BASE_PATH').'/vendor/autoload.php';
        $app = require getenv('APP_BASE_PATH').'/bootstrap/app.php';
        $app->instance('Laravel\Octane\Contracts\Client', new stdClass);
        $app->instance('request', Illuminate\Http\Request::create('/'));
        ($kernel = $app->make(Illuminate\Contracts\Http\Kernel::class))->bootstrap();
    } catch (Throwable $error) {
        fwrite(STDERR, $error->getMessage()."\n");
        posix_kill($master, SIGKILL); // One worker that cannot boot ends the whole server.
        exit(1);
    }
    title('worker');
    stream_set_blocking($queue, false);
    while (@pcntl_sigtimedwait([SIGTERM], $info, 0, 1) !== SIGTERM) {
        if (! $client = @stream_socket_accept($queue, 0.05)) {
            continue;
        }
        stream_set_blocking($client, true);
        $line = explode(' ', (string) fgets($client));
        for ($headers = []; $header = trim((string) fgets($client));) {
            [$name, $value] = explode(':', $header, 2);
            $headers['HTTP_'.strtoupper(strtr($name, '-', '_'))] = trim($value);
        }
        if (count($line) > 1) {
            stream_get_contents($client, (int) ($headers['HTTP_CONTENT_LENGTH'] ?? 0));
            $response = $kernel->handle(Illuminate\Http\Request::create($line[1], $line[0], [], [], [], $headers));
            $response->headers->add(['Connection' => 'close', 'Content-Length' => strlen($response->getContent())]);
            @fwrite($client, (string) $response);
        }
        fclose($client);
    }
    exit;
}

if (! $manager = pcntl_fork()) {
    title('manager');
    for ($alive = 0; posix_getppid() === $master; $alive--) {
        for (; $alive < $count; $alive++) {
            pcntl_fork() || work($queue, $master);
        }
        pcntl_wait($status);
    }
    exit;
}

file_put_contents($stateFile, json_encode(['masterProcessId' => $master, 'managerProcessId' => $manager]));
title('master');
pcntl_async_signals(true);
pcntl_signal(SIGTERM, fn () => sleep(60)); // With a request under way, the real one hangs with its port open.

for ($streams = $peers = []; true;) {
    [$ready, $none] = [[$door, ...$streams], null];
    foreach (@stream_select($ready, $none, $none, null) ? $ready : [] as $stream) {
        if ($stream === $door) {
            $pair = [stream_socket_accept($door), stream_socket_client($inside)];
            foreach ($pair as $side => $end) {
                [$streams[(int) $end], $peers[(int) $end]] = [$end, $pair[1 - $side]];
            }
        } elseif ($peer = $peers[(int) $stream] ?? null) {
            if (! ($bytes = @fread($stream, 65536)) || ! @fwrite($peer, $bytes)) {
                foreach ([$stream, $peer] as $end) {
                    unset($streams[(int) $end], $peers[(int) $end]);
                    fclose($end);
                }
            }
        }
    }
}
