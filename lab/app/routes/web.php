<?php

use App\Http\SiteController;
use Illuminate\Support\Facades\Route;

Route::get('/up', [SiteController::class, 'up']);
Route::get('/', [SiteController::class, 'home']);
Route::get('/notes', [SiteController::class, 'notes']);
Route::get('/slow', [SiteController::class, 'slow']);
Route::get('/dispatch', [SiteController::class, 'dispatch']);
