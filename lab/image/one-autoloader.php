<?php

// Prints one autoloader in place of Debian's hundred, which each class would otherwise pass through in turn.
require '/usr/share/php/Illuminate/autoload.php';

$classes = [];
// A library's own autoloader is registered again by its files, below.
foreach (array_filter(spl_autoload_functions(), 'is_object') as $loader) {
    $loader('');
    $loader = new ReflectionFunction($loader);
    foreach ($loader->getStaticVariables()['classes'] as $class => $file) {
        $classes[$class] ??= dirname($loader->getFileName()).$file;
    }
}

printf(<<<'PHP'
<?php

spl_autoload_register(function ($class) {
    static $classes = %s;

    if ($file = $classes[strtolower($class)] ?? null) {
        require $file;
    }
});

PHP, var_export($classes, true));

foreach (preg_grep('#^/usr/share/php/(?!.*/autoload\.php$)#', get_included_files()) as $file) {
    printf("require_once %s;\n", var_export($file, true));
}
