<?php

// Boots the app in the working directory, then answers one JSON question a line. See app.py.
// helpers.php comes before it.

(function () {
    $answer = function (array $answer) {
        $flags = JSON_INVALID_UTF8_SUBSTITUTE | JSON_PARTIAL_OUTPUT_ON_ERROR;
        fwrite(STDOUT, "\0deployer:".json_encode($answer, $flags)."\n");
    };
    $fail = function (Throwable $error, bool $fatal) use ($answer) {
        $ours = $error instanceof DeployerFailure;
        $cause = $ours ? $error->getPrevious() : $error;
        $answer([
            'error' => $ours ? $error->getMessage() : 'The app in '.getcwd().($fatal ? ' does not boot.' : ' threw an exception.'),
            'fix' => $ours ? $error->fix : '',
            'detail' => $cause ? get_class($cause).": {$cause->getMessage()}\nat {$cause->getFile()}:{$cause->getLine()}" : '',
            'fatal' => $fatal,
        ]);
    };

    try {
        define('LARAVEL_START', microtime(true));
        $_SERVER['argv'] = $words = json_decode(fgets(STDIN));
        require getcwd().'/vendor/autoload.php';
        if (! fgets(STDIN)) {
            return;
        }
        clearstatcache(true); // The caches may have been built meanwhile.
        $app = $words ? require getcwd().'/bootstrap/app.php' : null;
        $app?->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();
    } catch (Throwable $error) {
        return $fail($error, true);
    }

    $scripts = [];
    while ($question = json_decode((string) fgets(STDIN), true)) {
        clearstatcache();
        try {
            $scripts[$question['script']] ??= eval('?>'.$question['code']);
            $answer(['value' => $scripts[$question['script']][$question['name']]($app, $question['arguments'], $answer)]);
        } catch (Throwable $error) {
            $fail($error, false);
        }
    }
})();
