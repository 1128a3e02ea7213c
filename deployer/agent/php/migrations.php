<?php

// Lists pending migrations, and tells by reading them (never by running them) which would break the old code.

$breakingCall = '/^(drop|dropIfExists|dropColumns?|dropAll(Tables|Views)|dropDatabaseIfExists|dropConstrainedForeignId(For)?|dropForeignIdFor|dropMorphs'
    .'|dropRememberToken|dropSoftDeletes(Tz)?|dropTimestamps(Tz)?|rename|renameColumn)$/i';
$harmlessToDrop = 'INDEX|KEY|FOREIGN|PRIMARY|CONSTRAINT|CHECK|DEFAULT|NOT|IDENTITY|EXPRESSION';
$breakingSql = "/\\b(DROP\\s+(MATERIALIZED|TABLE|COLUMN|VIEW|SCHEMA|DATABASE)|RENAME\\s+TABLE|sp_rename"
    ."|ALTER\\s+TABLE\\b.*\\b(DROP\\s++(?!(?:$harmlessToDrop)\\b)|RENAME\\s++(?!(?:INDEX|KEY|CONSTRAINT)\\b)|CHANGE\\s))/is";

/** The tokens of each named function in a file, without comments and white space. */
$functions = function (array $tokens): array {
    $bodies = [];
    $name = null;
    $depth = 0;
    foreach ($tokens as $index => [$kind, $text]) {
        if ($name === null) {
            if ($kind === T_FUNCTION && ($tokens[$index + 1][0] ?? null) === T_STRING && ($tokens[$index - 1][0] ?? null) !== T_USE) {
                $name = strtolower($tokens[$index + 1][1]);
            }
            continue;
        }
        $bodies[$name][] = [$kind, $text];
        if ($kind === '{' || $kind === T_CURLY_OPEN || $kind === T_DOLLAR_OPEN_CURLY_BRACES) {
            $depth++;
        } elseif (($kind === '}' && --$depth === 0) || ($kind === ';' && $depth === 0)) {
            $name = null;
        }
    }

    return $bodies;
};

/** What in up(), or in a method of the same file that it calls, drops or renames a table or column. */
$breaks = function (string $source) use ($functions, $breakingCall, $breakingSql): ?string {
    $tokens = [];
    foreach (token_get_all($source) as $token) {
        [$kind, $text] = is_array($token) ? $token : [$token, $token];
        if ($kind === T_COMMENT || $kind === T_DOC_COMMENT) {
            if (preg_match('/deployer:\s*(before|after)[-_ ]switch/i', $text, $marker)) {
                return strtolower($marker[1]) === 'after' ? 'marked' : null;
            }
        } elseif ($kind !== T_WHITESPACE) {
            $tokens[] = [$kind, $text];
        }
    }
    $bodies = $functions($tokens);
    $found = [];
    // An up() that is inherited may call anything here.
    $reached = isset($bodies['up']) ? ['up'] : array_values(array_diff(array_keys($bodies), ['down']));
    for ($at = 0; $at < count($reached); $at++) {
        $body = $bodies[$reached[$at]] ?? [];
        $sql = '';
        foreach ($body as $index => [$kind, $text]) {
            $isCall = $kind === T_STRING && ($body[$index + 1][0] ?? null) === '(';
            $isMethod = $isCall && preg_match('/^(\??->|::)$/', $body[$index - 1][1] ?? '');
            $isOwn = $isCall && $index > 1 && isset($bodies[strtolower($text)])
                && (! $isMethod || in_array($body[$index - 2][1], ['$this', 'self', 'static']));
            if ($isOwn) {
                $reached = array_values(array_unique([...$reached, strtolower($text)]));
            } elseif ($isMethod && preg_match($breakingCall, $text)) {
                $found[] = stripos($text, 'rename') === 0 ? 'renames' : 'drops';
            } elseif ($kind === T_CONSTANT_ENCAPSED_STRING || $kind === T_ENCAPSED_AND_WHITESPACE) {
                $sql .= str_replace(['\n', '\t'], ' ', $kind === T_CONSTANT_ENCAPSED_STRING ? substr($text, 1, -1) : $text);
            } elseif ($kind === ';') {
                if (preg_match($breakingSql, $sql)) {
                    $found[] = preg_match('/(\b|_)(RENAME|CHANGE)\b/i', $sql) ? 'renames' : 'drops';
                }
                $sql = '';
            }
        }
    }

    return in_array('renames', $found) ? 'renames' : ($found[0] ?? null);
};

return [
    'pending' => function ($app) use ($breaks) {
        $migrator = $app['migrator'];
        $files = $migrator->getMigrationFiles([...$migrator->paths(), $app->databasePath('migrations')]);
        try {
            $ran = $migrator->repositoryExists() ? $migrator->getRepository()->getRan() : [];
        } catch (Throwable $error) {
            $fix = 'Check that it is running, and its settings in .env. An app with no database needs `migrate.when = "never"`.';
            throw new DeployerFailure('The release cannot reach its database.', $fix, $error);
        }
        $pending = [];
        foreach (array_diff_key($files, array_flip($ran)) as $name => $path) {
            $pending[] = ['name' => $name, 'path' => $path, 'breaks' => $breaks(file_get_contents($path))];
        }

        return $pending;
    },

    // Whether a failure undoes all that the file did. It must not leave Laravel's transaction, or the default connection.
    'is_atomic' => function ($app, $given) {
        $source = php_strip_whitespace($given['path']);

        return $app['db']->connection()->getDriverName() === 'pgsql' && preg_match('/\bextends Migration\b/', $source)
            && ! preg_match('/withinTransaction|\$connection\b|connection\(|\bcommit\b|Artisan::|[{;}] ?use \S+; ?(public|protected|private|function)/i', $source);
    },

    'classify' => fn ($app, $given) => array_map($breaks, $given['sources']),
];
