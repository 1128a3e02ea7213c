<?php

// Loading classes, in a process that has only the autoloader: a fatal error ends it, and the next is quick to start.

$root = getcwd().'/';
$composer = fn (string $name): array => is_file($file = "{$root}vendor/composer/autoload_$name.php") ? require $file : [];
$exists = fn (string $name): bool => class_exists($name) || interface_exists($name, false) || trait_exists($name, false);

$fault = function (string $message, string $file = '', int $line = 0, ?string $missing = null) use ($root, $composer): array {
    $missing ??= preg_match('/^(?:Class|Interface|Trait|Enum) "(.+)" not found|because class (\S+) is not available/', $message, $found) ? end($found) : '';
    $isInstalled = fn ($prefix) => $prefix !== '' && str_starts_with($missing, $prefix);

    return [
        'message' => str_replace($root, '', $message),
        'file' => str_replace($root, '', realpath($file ?: '/nowhere') ?: ''),
        'line' => $line,
        'missing' => $missing,
        'lacks_package' => $missing && ! array_filter(['Illuminate\\', ...array_keys($composer('psr4'))], $isInstalled),
    ];
};

/** The container builds a class that is called, and what its constructor and the method ask for. */
$check = function (string $name, array $methods) use ($exists, $fault): ?array {
    if (! $exists($name)) {
        return ['is_absent' => true] + $fault("$name does not exist", '', 0, $name);
    }
    $class = new ReflectionClass($name);
    $method = current(array_filter($methods, [$class, 'hasMethod']));
    // Laravel's base controller has a __call() that only throws.
    $takesAny = $class->hasMethod('__call') && $class->getMethod('__call')->class !== 'Illuminate\Routing\Controller';
    if ($methods && ! $method && ! $takesAny) {
        return ['lacks_method' => true] + $fault("$name has no method $methods[0]", (string) $class->getFileName(), (int) $class->getStartLine());
    }
    foreach ($method ? array_filter([$class->getConstructor(), $class->getMethod($method)]) : [] as $function) {
        foreach ($function->getParameters() as $parameter) {
            $type = $parameter->getType();
            $needed = $type instanceof ReflectionNamedType && ! $type->isBuiltin() && ! $parameter->isOptional() ? $type->getName() : 'self';
            if (! in_array($needed, ['self', 'parent']) && ! $exists($needed)) {
                return $fault("Class \"$needed\" not found", (string) $function->getFileName(), (int) $function->getStartLine());
            }
        }
    }

    return null;
};

/** Whether a file has statements beside its class, which loading it would run. */
$isScript = function (string $file): bool {
    $code = preg_replace('/\bdeclare\s*\([^)]*\)/', '', (string) @file_get_contents($file));
    $depth = 0;
    // Few files have a line that begins like a statement, and only those are worth taking apart.
    foreach (preg_match('/^(<\?php +)?([$(]|(new|require|include)(_once)?\b|[\w\\\\]+(::\w+)? ?\()/m', $code) ? @token_get_all($code) : [] as $token) {
        $kind = is_array($token) ? $token[0] : $token;
        $depth += in_array($kind, ['{', '[', T_ATTRIBUTE, T_CURLY_OPEN, T_DOLLAR_OPEN_CURLY_BRACES], true) - in_array($kind, ['}', ']'], true);
        if (! $depth && in_array($kind, ['(', T_VARIABLE, T_NEW, T_REQUIRE, T_REQUIRE_ONCE, T_INCLUDE, T_INCLUDE_ONCE], true)) {
            return true;
        }
    }

    return false;
};

return [
    // The app's classes and their files: those in the class map, and those that PSR-4 expects in the given files.
    'classes' => function ($app, $given) use ($root, $composer, $isScript) {
        // A package of the app's own is a link in vendor/.
        $linked = array_map(fn ($link) => "$link/", array_filter(glob(addcslashes($root, '*?[').'vendor/*/*') ?: [], 'is_link'));
        $linked = array_combine($linked, array_map(fn ($link) => realpath($link).'/', $linked));
        $real = fn (array $paths) => $linked ? array_map(fn ($path) => strtr($path, $linked), $paths) : $paths;
        $own = fn (string $path) => str_starts_with($path, $root) && ! str_starts_with($path, "{$root}vendor/");
        $classes = array_map(fn ($path) => substr($path, strlen($root)), array_filter($real($composer('classmap')), $own));
        $unmapped = array_diff($given['files'], $classes, str_replace($root, '', $composer('files')));
        foreach ($composer('psr4') as $prefix => $directories) {
            foreach (array_filter($real($directories), $own) as $directory) {
                $directory = rtrim(substr($directory, strlen($root)), '/').'/';
                foreach (array_filter($unmapped, fn ($file) => str_starts_with($file, $directory) && is_file($file)) as $file) {
                    $declaration = '/^\s*(\w+\s+)*(class|interface|trait|enum)\s+'.preg_quote(basename($file, '.php'), '/').'\b/m';
                    if (preg_match($declaration, file_get_contents($file))) {
                        $classes[$prefix.strtr(substr($file, strlen($directory), -4), '/', '\\')] ??= $file;
                    }
                }
            }
        }

        return (object) array_filter($classes, fn ($file) => ! preg_match("~{$given['not_run']}~", $file) && ! $isScript($file));
    },

    // Each of `wanted` is a class, and the methods of which it needs one. `stopped_at` says which one ended the process.
    'load' => function ($app, $given, $answer) use ($check, $fault) {
        [$faults, $at] = [[], null];
        register_shutdown_function(function () use (&$faults, &$at, $answer, $fault) {
            $error = error_get_last();
            if ($error && $error['type'] & (E_ERROR | E_COMPILE_ERROR | E_CORE_ERROR)) {
                $faults[$at] = $fault($error['message'], $error['file'], $error['line']);
            }
            $at === null || $answer(['value' => ['faults' => (object) $faults, 'stopped_at' => $at]]);
        });
        error_reporting(0);
        foreach ($given['wanted'] as $at => [$name, $methods]) {
            try {
                $faults[$at] = $check($name, $methods);
            } catch (Throwable $error) {
                $found = $fault($error->getMessage(), $error->getFile(), $error->getLine());
                // Anything else was thrown by code beside the class, which expects a booted app.
                $faults[$at] = $error instanceof CompileError || $found['missing'] ? $found : null;
            }
            if (! $faults[$at]) {
                unset($faults[$at]);
            }
        }
        $at = null;

        return ['faults' => (object) $faults];
    },
];
