<?php

// What the booted app's routes, listeners, schedule and views name. None of it is run.

use Illuminate\Console\Application as Artisan;
use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Contracts\Console\Kernel;
use Illuminate\Foundation\Support\Providers\EventServiceProvider;
use Illuminate\Routing\MiddlewareNameResolver;
use Illuminate\Support\Arr;
use Illuminate\Support\Str;
use Symfony\Component\Console\Command\Command;

$fault = fn (string $message, string $file = '', int $line = 0): array => [
    'message' => str_replace(getcwd().'/', '', $message), 'file' => str_replace(getcwd().'/', '', $file), 'line' => $line,
];

/** Where the app's own code was when it threw. */
$thrown = function (Throwable $error) use ($fault): array {
    $frames = [['file' => $error->getFile(), 'line' => $error->getLine()], ...$error->getTrace()];
    $own = Arr::first($frames, fn ($frame) => Str::startsWith($frame['file'] ?? '', getcwd().'/') && ! Str::contains($frame['file'], '/vendor/'), $frames[0]);

    return $fault($error->getMessage(), $own['file'], $own['line']);
};

/** A component's tag compiles to many lines. This is the first line of the view whose output reaches that one. */
$inView = function ($app, string $file, int $line): int {
    $lines = str_ends_with($file, '.blade.php') && is_file($file) ? file($file) : [];
    for ([$low, $high] = [1, min($line, count($lines))]; $low < $high;) {
        $start = str_replace('@extends', '', implode('', array_slice($lines, 0, $middle = intdiv($low + $high, 2))));
        $compiled = rescue(fn () => $app['blade.compiler']->compileString($start), $start, false);
        substr_count($compiled, "\n") >= $line ? $high = $middle : $low = $middle + 1;
    }

    return $lines ? $low : $line;
};

$routes = function ($app): Generator {
    $app->make(Illuminate\Contracts\Http\Kernel::class); // It gives the router the names of the middleware.
    $router = $app['router'];
    $resolved = fn (array $names) => Arr::flatten(array_map(
        fn ($name) => MiddlewareNameResolver::resolve($name, $router->getMiddleware(), $router->getMiddlewareGroups()),
        array_filter($names, 'is_string')
    ));
    foreach ($router->getRoutes()->getRoutes() as $route) {
        $by = "The route {$route->methods()[0]} /".ltrim($route->uri(), '/');
        if (is_string($uses = $route->getAction('uses')) && preg_match('/^([^@:"]+)@(\w+)$/', $uses, $action)) {
            // Route::resource() makes all its routes, whichever of them the controller is meant to have.
            $isImplied = preg_match('/^(index|create|store|show|edit|update|destroy)$/', $action[2]) && Str::endsWith((string) $route->getName(), ".$action[2]");
            yield ['by' => $by, 'name' => $action[1], 'methods' => [$action[2]], 'is_implied' => $isImplied];
        }
        $excluded = array_filter($resolved($route->excludedMiddleware()), 'is_string');
        foreach (array_diff(array_filter($resolved($route->middleware()), 'is_string'), $excluded) as $middleware) {
            yield ['by' => "$by, by its middleware,", 'name' => Str::before($middleware, ':'), 'methods' => ['handle', '__invoke']];
        }
    }
};

$listeners = function ($app): Generator {
    // Laravel 8 shows only those that its event providers list.
    $all = method_exists($app['events'], 'getRawListeners') ? $app['events']->getRawListeners() : array_merge_recursive(
        [], ...array_map(fn ($provider) => $provider->getEvents(), array_values($app->getProviders(EventServiceProvider::class)))
    );
    foreach ($all as $event => $listening) {
        foreach (array_filter($listening, fn ($listener) => is_string(Arr::wrap($listener)[0] ?? null)) as $listener) {
            [$name, $method] = is_array($listener) ? $listener + [1 => 'handle'] : Str::parseCallback($listener, 'handle');
            yield ['by' => "A listener of $event", 'name' => $name, 'methods' => [$method, '__invoke']];
        }
    }
};

$tasks = function ($app): Generator {
    // Since Laravel 11, tasks may be scheduled only as Artisan starts.
    $name = 'deployer:rehearsal';
    $app->make(Kernel::class)->registerCommand($probe = new Command($name));
    foreach ($app->make(Schedule::class)->events() as $task) {
        if (! $task->runsInEnvironment($app->environment())) {
            continue;
        }
        if (Str::startsWith((string) $task->command, $artisan = Artisan::formatCommandString(''))) {
            $command = trim((string) strtok(Str::after($task->command, $artisan), ' '), '\'"');
            try {
                $probe->getApplication()->find($command);
            } catch (Symfony\Component\Console\Exception\CommandNotFoundException $error) {
                yield ['by' => 'The schedule', 'name' => $command, 'fault' => ['message' => "there is no command $command", 'is_absent' => true]];
            }
        } elseif (! $task->command && preg_match('/^\w+(\\\\\w+)+$/', (string) $task->description)) {
            yield ['by' => 'The schedule', 'name' => $task->description, 'methods' => []];
        }
    }
};

return [
    'references' => function ($app, $given) use ($routes, $listeners, $tasks, $thrown) {
        $found = [];
        foreach (Arr::only(['routes' => $routes, 'listeners' => $listeners, 'schedule' => $tasks], $given['parts']) as $part => $list) {
            try {
                foreach ($list($app) as $reference) {
                    $reference['name'] = ltrim($reference['name'], '\\');
                    $key = $reference['name'].'@'.($reference['methods'][0] ?? '');
                    // The container may give something else for a name that is bound.
                    if (! $app->bound($reference['name']) && ($found[$key]['is_implied'] ?? true)) {
                        $found[$key] = ['part' => $part] + $reference;
                    }
                }
            } catch (Throwable $error) {
                $found[$part] = ['by' => "Reading the $part", 'name' => $part, 'part' => $part, 'fault' => $thrown($error)];
            }
        }

        return (object) $found;
    },

    // Those that only the booted app knows: by an alias, a binding, or an autoloader that a provider adds.
    'known' => fn ($app, $given) => array_values(array_filter(
        $given['names'],
        fn ($name) => $app->bound($name) || rescue(fn () => class_exists($name) || interface_exists($name, false) || trait_exists($name, false), false, false)
    )),

    'line_in_view' => fn ($app, $given) => $inView($app, $given['file'], $given['line']),

    'syntax_errors' => function ($app, $given) use ($fault, $inView) {
        $faults = [];
        foreach (array_filter($given['files'], 'is_file') as $file) {
            try {
                $code = file_get_contents($file);
                @token_get_all(Str::endsWith($file, '.blade.php') ? $app['blade.compiler']->compileString($code) : $code, TOKEN_PARSE);
            } catch (Throwable $error) {
                $faults[$file] = $fault($error->getMessage(), $file, $error instanceof CompileError ? $inView($app, $file, $error->getLine()) : 0);
            }
        }

        return (object) $faults;
    },

    // The views that these ones extend or include by a plain name, and that Laravel does not find.
    'missing_views' => function ($app, $given) use ($fault) {
        $faults = [];
        foreach (array_filter($given['files'], 'is_file') as $file) {
            $code = preg_replace_callback('/\{\{--.*?--\}\}|@verbatim.*?@endverbatim/s', fn ($skipped) => preg_replace('/[^\n]/', '', $skipped[0]), file_get_contents($file));
            preg_match_all('/(?<![\w@])@(?:extends|include)\s*\(\s*([\'"])([\w.\/-]+)\1\s*[,)]/', (string) $code, $uses, PREG_SET_ORDER | PREG_OFFSET_CAPTURE);
            foreach (Str::contains((string) $code, 'exists(') ? [] : $uses as [, , [$name, $offset]]) {
                if (! $app['view']->exists($name)) {
                    $faults["$file $name"] = ['missing' => $name] + $fault("there is no view $name", $file, substr_count($code, "\n", 0, $offset) + 1);
                }
            }
        }

        return (object) $faults;
    },

    'login_path' => function ($app) {
        $routes = $app['router']->getRoutes();
        $isPlain = fn ($route) => $route && in_array('GET', $route->methods()) && ! $route->getDomain() && ! $route->parameterNames();
        $route = $isPlain($named = $routes->getByName('login')) ? $named : Arr::first($routes->getRoutes(), fn ($route) => $route->uri() === 'login' && $isPlain($route));

        return $route ? '/'.ltrim($route->uri(), '/') : null;
    },
];
