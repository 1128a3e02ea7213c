#!/bin/bash
# Makes PHP cheap to boot, for the tests: releases load the framework from Debian's own copy, which is compiled ahead.
set -euo pipefail
php=$(php -r 'echo PHP_MAJOR_VERSION, ".", PHP_MINOR_VERSION;')
compiled=/var/cache/php-compiled

# Composer's scripts still find their class in the package.
cd /opt/lab/packages/framework
find src -type f -not -name ComposerScripts.php -delete
find src -type d -empty -delete
echo "<?php require_once '/usr/share/php/Illuminate/autoload.php';" >load.php

phpdismod -v "$php" mysqli uuid xmlreader xmlwriter

# No file of a site is cached, so PHP still reads each release as it is on the disk.
echo /var/www/ >/etc/php/uncached
cat >"/etc/php/$php/cli/conf.d/90-light.ini" <<INI
opcache.enable_cli=1
opcache.file_cache=$compiled
opcache.file_cache_only=1
opcache.blacklist_filename=/etc/php/uncached
opcache.optimization_level=0
INI
echo opcache.optimization_level=0 >"/etc/php/$php/fpm/conf.d/90-light.ini"
install -d -m 1777 $compiled
# shellcheck disable=SC2016
find /usr/share/php -name '*.php' -not -path '*/Lang/*' -print0 |
  xargs -0 -n 250 php -r 'foreach (array_slice($argv, 1) as $file) try { @opcache_compile_file($file); } catch (Throwable) {}'
chmod -R a+rX $compiled
