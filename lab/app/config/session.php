<?php

return [
    'driver' => env('SESSION_DRIVER', 'file'),
    'files' => storage_path('framework/sessions'),
    'cookie' => 'lab_session',
    'lifetime' => 120,
    'path' => '/',
    'domain' => null,
    'secure' => null,
];
