#!/bin/bash
# Makes PHP cheap to boot, for the tests: releases load the framework from Debian's own copy, which is compiled ahead.
set -euo pipefail
php=$(php -r 'echo PHP_MAJOR_VERSION, ".", PHP_MINOR_VERSION;')
compiled=/var/cache/php-compiled

# Composer's scripts still find their class in the package.
cd /opt/lab/packages/framework
find src -type f -not -name ComposerScripts.php -delete
find src -type d -empty -delete
php /opt/lab/recipe/one-autoloader.php >/usr/share/php/laravel.php
echo "<?php require_once '/usr/share/php/laravel.php';" >load.php

# The lab turns pdo_pgsql on where .env asks for it.
phpdismod -v "$php" curl mysqli pdo_pgsql uuid xmlreader xmlwriter

# Debian's PHP looks at every time zone's file as it starts.
cd /usr/share/zoneinfo
tar -chf /tmp/zones.tar Etc/UTC UTC Europe/{Berlin,London} Asia/Tokyo America/New_York ./*.tab tzdata.zi
cd /
rm -r /usr/share/zoneinfo
mkdir /usr/share/zoneinfo
tar -xf /tmp/zones.tar -C /usr/share/zoneinfo
rm /tmp/zones.tar

# Spares PHP most of its page faults. Only in SSH sessions, since it would blur how the memory of workers grows.
echo USE_ZEND_ALLOC_HUGE_PAGES=1 >>/etc/environment

# No file of a site is cached, so PHP still reads each release as it is on the disk.
echo /var/www/ >/etc/php/uncached
cat >"/etc/php/$php/cli/conf.d/90-light.ini" <<INI
opcache.enable_cli=1
opcache.file_cache=$compiled
opcache.file_cache_only=1
opcache.file_cache_consistency_checks=0
opcache.blacklist_filename=/etc/php/uncached
opcache.optimization_level=0
INI
touch -r /usr/bin/php /usr/share/php/laravel.php # OPcache leaves alone what has just been written.
echo opcache.optimization_level=0 >"/etc/php/$php/fpm/conf.d/90-light.ini"
install -d -m 1777 $compiled
# PHP's own web server, which rehearses releases, takes no code that the command line compiled.
ip link set lo up
php -S 127.0.0.1:80 /opt/lab/recipe/compile.php 2>/dev/null &
for batch in {0..19}; do
  php /opt/lab/recipe/compile.php "$batch"
  curl --fail --silent --show-error --retry 9 --retry-connrefused "127.0.0.1/$batch"
done
chmod -R a+rX $compiled
