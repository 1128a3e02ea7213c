#!/bin/bash
# Turns a Debian root into a Laravel server. Runs once, in a chroot, when the image is built.
set -euo pipefail
recipe=/opt/lab/recipe exports=/opt/lab/exports
php=$(php -r 'echo PHP_MAJOR_VERSION, ".", PHP_MINOR_VERSION;')
units=/etc/systemd/system
mkdir -p $exports

# Accounts and keys
useradd --create-home --uid 1000 --shell /bin/bash --password '*' deploy
ssh-keygen -q -t ed25519 -N '' -C lab -f $exports/id_ed25519
cp /etc/ssh/ssh_host_ed25519_key.pub $exports/host_key.pub
for user in root deploy; do
  home=$(getent passwd $user | cut -d: -f6)
  install -d -o $user -m 700 "$home/.ssh"
  install -o $user -m 600 $exports/id_ed25519.pub "$home/.ssh/authorized_keys"
done
echo 'PasswordAuthentication no' >/etc/ssh/sshd_config.d/lab.conf
sed -i /pam_motd/d /etc/pam.d/sshd
install -d -m 1777 /var/lib/lab
install -m 666 /dev/null /var/lib/lab/jobs.jsonl

# PHP and the web servers
phpdismod -v "$php" calendar exif ffi ftp gettext pgsql readline shmop sysvmsg sysvsem sysvshm xsl 2>/dev/null || true
cp $recipe/fpm-pool.conf "/etc/php/$php/fpm/pool.d/www.conf"
cp $recipe/nginx-site.conf /etc/nginx/sites-available/default
sed -i 's/^worker_processes.*/worker_processes 1;/; /^worker_cpu_affinity/d' /etc/nginx/nginx.conf
cp $recipe/apache-site.conf /etc/apache2/sites-available/000-default.conf
a2enmod -q proxy_fcgi
ln -s "/usr/lib/systemd/system/php$php-fpm.service" $units/php-fpm.service

# Data stores. A lab network holds one test's servers and has no route out.
printf 'bind 0.0.0.0\nprotected-mode no\nsave ""\n' >>/etc/redis/redis.conf
printf '[mysqld]\nbind-address=0.0.0.0\nskip-name-resolve\ninnodb_buffer_pool_size=16M\ninnodb_log_file_size=4M\n' \
  >/etc/mysql/mariadb.conf.d/90-lab.cnf
# Starting once shrinks the redo log, which every server would otherwise copy in full.
install -d -o mysql /run/mysqld
mariadbd --bootstrap --user=mysql <<'SQL'
FLUSH PRIVILEGES;
CREATE DATABASE app;
CREATE USER app@'%' IDENTIFIED BY 'lab-database-password';
GRANT ALL ON *.* TO app@'%';
SQL
# In place of Debian's cluster, one with small log segments, for the same reason, and a unit that needs no generator.
postgres=$(echo /usr/lib/postgresql/*/bin) data=/var/lib/postgresql/lab
as_postgres() { setpriv --reuid=postgres --regid=postgres --init-groups "$@"; }
as_postgres "$postgres/initdb" --no-sync --wal-segsize=1 --encoding=UTF8 --locale=C.UTF-8 --auth-local=trust $data
echo 'host all all all scram-sha-256' >>$data/pg_hba.conf
printf "listen_addresses='*'\nshared_buffers=16MB\nfsync=off\njit=off\nmax_wal_size=64MB\n" >>$data/postgresql.conf
as_postgres "$postgres/postgres" --single -D $data -c exit_on_error=on postgres <<'SQL'
CREATE USER app PASSWORD 'lab-database-password';
CREATE DATABASE app OWNER app STRATEGY FILE_COPY;
SQL
printf '[Service]\nType=notify\nUser=postgres\nRuntimeDirectory=postgresql\nExecStart=%s\nKillMode=mixed\nKillSignal=SIGINT\n[Install]\nWantedBy=multi-user.target\n' \
  "$postgres/postgres -D $data" >$units/postgresql.service

# Every test pays for a boot, so start little, and skip the config checks and sandboxes that each cost a process.
rm -rf $units/*.wants
systemctl -q enable ssh nginx "php$php-fpm" redis-server
systemctl -q set-default multi-user.target
for unit in /usr/lib/systemd/system/{sysinit,multi-user,sockets,timers,local-fs}.target.wants/*; do
  case ${unit##*/} in
    '*' | dbus.* | systemd-journald* | systemd-logind.service | systemd-tmpfiles-setup.service) ;;
    *) ln -sf /dev/null "$units/${unit##*/}" ;;
  esac
done
for unit in user@.service console-getty.service tmp.mount systemd-remount-fs.service modprobe@.service; do
  ln -sf /dev/null $units/$unit
done
mkdir -p /etc/systemd/system-generators /etc/systemd/journald.conf.d
for generator in /usr/lib/systemd/system-generators/*; do
  ln -sf /dev/null "/etc/systemd/system-generators/${generator##*/}"
done
printf '[Journal]\nStorage=volatile\nRuntimeMaxUse=16M\n' >/etc/systemd/journald.conf.d/lab.conf
for file in /usr/lib/tmpfiles.d/*; do
  case ${file##*/} in
    php* | systemd.conf | debian.conf | legacy.conf | *ssh* | sudo* | maria*) ;;
    *) ln -sf /dev/null "/etc/tmpfiles.d/${file##*/}" ;;
  esac
done
for unit in ssh nginx "php$php-fpm" mariadb; do
  mkdir -p "$units/$unit.service.d"
  printf '[Service]\nExecStartPre=\nExecStartPost=\nExecStopPost=\n' >"$units/$unit.service.d/lab.conf"
done
echo RuntimeDirectory=mysqld >>$units/mariadb.service.d/lab.conf
for unit in redis-server systemd-logind systemd-journald; do
  grep -Ev '^(Protect|Private|Restrict|SystemCall|ReadWrite|ReadOnly|NoExec|ExecPaths|MemoryDeny|LockPers|IPAddress|Device)' \
    /usr/lib/systemd/system/$unit.service >$units/$unit.service
done
systemd-machine-id-setup

# The framework as a Composer package. Debian's autoloaders name absolute paths: make them find the copy instead.
package=/opt/lab/packages/framework
mkdir -p $package
cp -rL /usr/share/php $package/src
rm -r $package/src/Predis # Only the tests of it load it, from Debian's own copy.
find $package/src -name '*autoload*.php' -exec sed -i "s#'/usr/share/php/#'#g" {} +
cp $recipe/framework/* $package
cd "$(mktemp -d)"
cp $recipe/composer.json .
COMPOSER_ALLOW_SUPERUSER=1 composer update --no-install --no-scripts --no-audit --no-interaction
cp composer.lock $exports
rm -rf /tmp/* /run/*
