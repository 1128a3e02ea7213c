<?php

// Builds a release's caches in one process. It never touches the app's own cache.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Filesystem\Filesystem;
use Illuminate\View\Compilers\{BladeCompiler, CompilerInterface, ComponentTagCompiler};
use Illuminate\View\Engines\CompilerEngine;

/** A hash of Blade's code and settings. Null if the app has given it code to run on every view, as Livewire does. */
$bladeState = function ($blade): ?string {
    if (get_class($blade) !== BladeCompiler::class) {
        return null;
    }
    $directives = $blade->getCustomDirectives();
    $isPlain = function ($value) use (&$isPlain): bool {
        return ! is_object($value) && ! is_callable($value) && (! is_array($value) || collect($value)->every($isPlain));
    };
    // A directive's code matters only to the views that use it.
    $isForAllViews = fn ($value, $key) => ! (isset($directives[$key]) && is_callable($value));
    $settings = collect((array) $blade) // All of its properties, whatever a version calls them.
        ->reject(fn ($value) => $value instanceof Filesystem)
        ->map(fn ($value) => is_array($value) ? array_filter($value, $isForAllViews, ARRAY_FILTER_USE_BOTH) : $value)
        ->all();
    $classes = [BladeCompiler::class, ComponentTagCompiler::class, ...array_values(class_uses($blade))];
    $code = array_map(fn ($class) => md5_file((new ReflectionClass($class))->getFileName()), $classes);

    return $isPlain($settings) ? sha1(str_replace(getcwd(), '', print_r([PHP_VERSION, app()->version(), $code, $settings], true))) : null;
};

/** Runs view:cache with what the last one made of each view whose inputs are all known, and the same. */
$reusingViews = function (string $store, callable $viewCache) use ($bladeState) {
    $engines = app('view')->getEngineResolver();
    $engine = $engines->resolve('blade');
    $blade = $engine->getCompiler();
    if (! $state = $bladeState($blade)) {
        return $viewCache();
    }
    $tags = new ComponentTagCompiler($blade->getClassComponentAliases(), $blade->getClassComponentNamespaces(), $blade);
    $components = [];
    $component = function (string $name) use ($tags, &$components) {
        return $components[$name] ??= rescue(function () use ($tags, $name) {
            $isClass = class_exists($class = $tags->componentClass($name));
            $parameters = $isClass ? (new ReflectionClass($class))->getConstructor()?->getParameters() : [];

            return [$class, $isClass, array_column($parameters ?? [], 'name')];
        }, [], false);
    };
    $headerOf = fn (string $stored) => 'version 1 '.hash('crc32b', $stored); // It shows a write that was cut short.
    [$header, $stored] = explode("\n", is_readable($store) ? file_get_contents($store) : '', 2) + [1 => ''];
    [$before, $now] = [$header === $headerOf($stored) ? unserialize($stored, ['allowed_classes' => false]) : [], []];

    $compile = function (string $path) use ($blade, $state, $component, $before, &$now) {
        $text = file_get_contents($path);
        $bare = preg_replace('/{{--.*?--}}/s', '', $text);
        preg_match_all('/@\K\w+(?:::\w+)?/', $text.$bare, $directives);
        preg_match_all($tag = '/<\s*x[-:]\K[\w:.-]*/', $bare, $names);
        preg_match_all($tag, $text, $written);
        // The app's own directive may read anything. A component that is commented out may not even load.
        if ($names !== $written || array_intersect_key($blade->getCustomDirectives(), array_flip($directives[0]))) {
            return $blade->compile($path);
        }
        // With its name, since @once gives each view an id of its own.
        $key = sha1(serialize([$state, str_replace(getcwd(), '', $path), $text, array_map($component, $names[0])]));
        [$target, $ending] = [$blade->getCompiledPath($path), "<?php /**PATH $path ENDPATH**/ ?>"];
        if (isset($before[$key])) {
            return file_put_contents($target, ($now[$key] = $before[$key]).$ending);
        }
        $blade->compile($path);
        if (str_ends_with($compiled = file_get_contents($target), $ending)) {
            $now[$key] = substr($compiled, 0, -strlen($ending));
        }
    };
    $engines->register('blade', fn () => new CompilerEngine(new class($blade, $compile) implements CompilerInterface
    {
        public function __construct(private BladeCompiler $blade, private Closure $instead) {}

        public function compile($path)
        {
            ($this->instead)($path);
        }

        public function getCompiledPath($path)
        {
            return $this->blade->getCompiledPath($path);
        }

        public function isExpired($path)
        {
            return $this->blade->isExpired($path);
        }

        public function __call(string $method, array $arguments)
        {
            return $this->blade->$method(...$arguments);
        }
    }));
    $code = $viewCache();
    $engines->register('blade', fn () => $engine);
    if ($now !== $before) {
        $stored = serialize($now);
        @file_put_contents($store, $headerOf($stored)."\n$stored");
    }

    return $code;
};

return [
    'build' => function ($app, $given) use ($reusingViews) {
        $kernel = $app->make(Kernel::class);
        $commands = $given['commands'];
        // view:cache first empties its directory, and a shared one is in use by the live release.
        $ownViews = str_starts_with((string) realpath((string) config('view.compiled')), getcwd().'/');
        if (! $ownViews || ! array_filter(config('view.paths', []), 'is_dir')) {
            $commands = array_values(array_diff($commands, ['view:cache']));
        }
        // A release without a single link to make may have no such setting.
        $links = config('filesystems.links') ?? [public_path('storage') => storage_path('app/public')];
        if (is_dir(public_path()) && array_filter(array_keys($links), fn ($link) => ! is_link($link) && ! file_exists($link))) {
            array_unshift($commands, 'storage:link');
        }

        foreach ($commands as $command) {
            try {
                $run = fn () => $kernel->call($command);
                $code = $command === 'view:cache' && $given['views'] ? $reusingViews($given['views'], $run) : $run();
            } catch (Throwable $error) {
                throw new DeployerFailure("artisan $command failed.", "Run it locally to see why.", $error);
            }
            if ($code !== 0) {
                throw new DeployerFailure("artisan $command failed with exit code $code: ".trim($kernel->output()));
            }
        }

        // A view as new as its compiled file counts as changed, and Laravel then calls touch(), which only the owner may.
        foreach (in_array('view:cache', $commands) ? (new Filesystem)->files(config('view.compiled')) : [] as $compiled) {
            $source = preg_match('~/\*\*PATH (.+) ENDPATH\*\*/ \?>$~', $compiled->getContents(), $found) ? $found[1] : '';
            if (is_file($source) && filemtime($source) >= $compiled->getMTime()) {
                touch($compiled->getPathname(), filemtime($source) + 1);
            }
        }
    },

    // What packages add to `artisan optimize`, from Laravel 11.27. As there, an exit code stops nothing: it is returned.
    'optimize_packages' => function ($app) {
        $failed = [];
        foreach (Illuminate\Support\ServiceProvider::$optimizeCommands ?? [] as $command) {
            try {
                $app->make(Kernel::class)->call($command) === 0 || $failed[] = $command;
            } catch (Throwable $error) {
                throw new DeployerFailure("artisan $command failed.", 'Mend it, or take "packages" out of build.caches.', $error);
            }
        }

        return $failed;
    },
];
