<?php

// Composer loads this file for its scripts. It runs on Debian's own libraries, and must not get them twice.
if (! class_exists(Composer\Console\Application::class, false)) {
    set_include_path(__DIR__.'/src');
}

require_once 'Illuminate/autoload.php';
