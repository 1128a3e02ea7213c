<?php

use App\Support\Lab;
use Illuminate\Support\Facades\Artisan;

Artisan::command('lab:release', function () {
    $this->line(Lab::release());
});
