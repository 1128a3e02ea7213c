<?php

// Compiles a twentieth of Debian's PHP libraries into OPcache's file cache. All at once would pass the memory limit.
$batch = (int) basename($_SERVER['REQUEST_URI'] ?? $argv[1]);
exec("find /usr/share/php -name '*.php' -not -path '*/Lang/*'", $files);

foreach (array_chunk($files, intdiv(count($files), 20) + 1)[$batch] as $file) {
    try {
        @opcache_compile_file($file);
    } catch (Throwable) {
    }
}
