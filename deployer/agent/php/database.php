<?php

// A database's tables, and how its own tools reach it.

use Illuminate\Foundation\Application;

$driverOf = fn ($db) => $db->getDriverName() === 'mariadb' ? 'mysql' : $db->getDriverName();
$rows = fn ($db, string $sql, array $bindings = []) => array_map(fn ($row) => array_values((array) $row), $db->selectFromWriteConnection($sql, $bindings));

// Table, column, and whether an insert must name it. None of these waits for a lock on the table.
$columns = [
    'sqlite' => "select t.name, c.name as c, c.\"notnull\" and c.dflt_value is null and not (c.pk and lower(c.type) = 'integer')
        from sqlite_master t, pragma_table_info(t.name) c where t.type = 'table' and t.name not like 'sqlite!_%' escape '!' and t.rootpage > 0
        union all select name, '', 0 from sqlite_master where type = 'view' or type = 'table' and not rootpage > 0",
    'mysql' => "select table_name, column_name, is_nullable = 'NO' and column_default is null and extra not like '%auto_increment%'
        and extra not like '%generated%' from information_schema.columns where table_schema = database()",
    'pgsql' => "select relname, attname, attnotnull and not atthasdef and attidentity = '' from pg_class c join pg_attribute on attrelid = c.oid
        join pg_namespace n on n.oid = relnamespace where attnum > 0 and not attisdropped and relkind in ('r', 'p', 'v', 'm')
        and nspname = any(current_schemas(false)) and pg_table_is_visible(c.oid)
        and not exists (select 1 from pg_depend where classid = 'pg_class'::regclass and objid = c.oid and deptype = 'e')",
];

// The tables that hold rows, as [schema, name]. PostgreSQL keeps a table's rows in its partitions.
$existing = function ($db, ?array $names) use ($driverOf, $rows): array {
    $all = $rows($db, [
        'sqlite' => "select 'main' as s, name, 1 as v, name as o, null as p from sqlite_master where type = 'table' and name not like 'sqlite!_%' escape '!'",
        'mysql' => "select table_schema, table_name, 1 as v, table_name as o, null as p from information_schema.tables
            where table_type not like '%VIEW' and table_schema = database()",
        'pgsql' => "select nspname, relname, pg_table_is_visible(c.oid), c.oid, inhparent from pg_class c join pg_namespace n on n.oid = relnamespace
            left join pg_inherits on inhrelid = c.oid where relkind in ('r', 'p') and nspname !~ '^(pg_|information_schema$)'",
    ][$driverOf($db)]);
    $found = [];
    do {
        $count = count($found);
        foreach ($all as [$schema, $name, $isVisible, $id, $parent]) {
            $isNamed = $names === null || in_array(strtolower("$schema.$name"), $names) || ($isVisible && in_array(strtolower($name), $names));
            if ($isNamed || ($parent && isset($found[$parent]))) {
                $found[$id] = [$schema, $name];
            }
        }
    } while (count($found) > $count);

    return array_values($found);
};

return [
    'describe' => function ($app, $given) use ($driverOf, $rows, $columns) {
        $db = $app['db']->connection($given['connection'] ?: null);
        $tables = [];
        foreach (isset($columns[$driverOf($db)]) ? $rows($db, $columns[$driverOf($db)]) : [] as [$table, $column, $isRequired]) {
            $tables[strtolower($table)][strtolower($column)] = (bool) $isRequired;
        }

        return [
            'name' => $db->getName(),
            'prefix' => $db->getTablePrefix(),
            'tables' => (object) array_map(fn ($table) => (object) $table, $tables),
            // Otherwise MySQL fills in a required column by itself.
            'is_strict' => $driverOf($db) !== 'mysql' || strpos($rows($db, 'select @@session.sql_mode')[0][0], 'STRICT') !== false,
            'change_keeps_modifiers' => (int) Application::VERSION < 10
                || (method_exists($db, 'usingNativeSchemaOperations') && ! $db->usingNativeSchemaOperations()),
        ];
    },

    // All tables, if `tables` is null.
    'source' => function ($app, $given) use ($driverOf, $rows, $existing, $columns) {
        $db = $app['db']->connection($given['connection'] ?: null);
        $driver = $driverOf($db);
        $config = $db->getConfig();
        $source = ['driver' => $driver, 'database' => (string) $db->getDatabaseName()];
        $source['tables'] = isset($columns[$driver]) ? $existing($db, $given['tables']) : null;
        foreach (['host', 'port', 'unix_socket', 'username', 'password', 'sslmode', 'sslrootcert', 'sslcert', 'sslkey'] as $key) {
            $source[$key] = (string) (((array) ($config[$key] ?? ''))[0] ?? '');
        }
        if ($driver === 'sqlite') {
            $source['database'] = $rows($db, 'pragma database_list')[0][2];
        } elseif ($driver === 'mysql') {
            foreach (['sslrootcert' => 'CA', 'sslcert' => 'CERT', 'sslkey' => 'KEY'] as $key => $option) {
                $source[$key] = (string) ($config['options'][constant(class_exists('Pdo\Mysql') ? "Pdo\\Mysql::ATTR_SSL_$option" : "PDO::MYSQL_ATTR_SSL_$option")] ?? '');
            }
            $source['may_create'] = (bool) preg_grep('/^GRANT (ALL PRIVILEGES|(.*, )?CREATE(,.*)?) ON \*\.\*/', array_column($rows($db, 'show grants'), 0));
        } elseif ($driver === 'pgsql') {
            $source['may_create'] = (bool) $rows($db, 'select rolcreatedb or rolsuper from pg_roles where rolname = current_user')[0][0];
            // What pg_dump leaves out when it is given tables, and they may not load without.
            $source['prelude'] = array_column($rows($db, "
                select format('CREATE SCHEMA IF NOT EXISTS %I;', nspname) from pg_namespace where nspname !~ '^(pg_|information_schema$|public$)'
                union all select format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %s;', extname, extnamespace::regnamespace) from pg_extension e
                    where exists (select 1 from pg_depend d where refobjid = e.oid and classid in ('pg_type'::regclass, 'pg_proc'::regclass) and exists (
                        select 1 from pg_depend u where u.refobjid = d.objid and u.classid in ('pg_class'::regclass, 'pg_attrdef'::regclass) and u.objid not in (
                            select objid from pg_depend where deptype = 'e')))
                union all select format('CREATE TYPE %s.%I AS ENUM (%s);', typnamespace::regnamespace, typname, string_agg(quote_literal(enumlabel), ', ' order by enumsortorder))
                    from pg_type t join pg_enum on enumtypid = t.oid where t.oid not in (select objid from pg_depend where deptype = 'e') group by typnamespace, typname
            "), 0);
        }

        return $source;
    },

    'without_transactions' => function ($app, $given) use ($driverOf, $rows) {
        $db = $app['db']->connection($given['connection'] ?: null);

        return $driverOf($db) !== 'mysql' ? [] : array_column($rows($db, "select table_name from information_schema.tables
            join information_schema.engines using (engine) where table_schema = database() and transactions <> 'YES'"), 0);
    },

    // The first of these tables that another session keeps locked for more than a second. Nothing stays locked.
    'locked' => function ($app, $given) use ($driverOf, $existing, $columns) {
        $db = $app['db']->connection($given['connection'] ?: null);
        $pdo = $db->getPdo();
        foreach (isset($columns[$driverOf($db)]) ? $existing($db, $given['tables']) : [] as [$schema, $name]) {
            $quoted = fn (string $mark) => $mark.str_replace($mark, $mark.$mark, $schema)."$mark.$mark".str_replace($mark, $mark.$mark, $name).$mark;
            [$take, $free] = [
                'sqlite' => ['begin exclusive', 'rollback'],
                'mysql' => ["lock tables {$quoted('`')} write", 'unlock tables'],
                'pgsql' => ["begin; lock table {$quoted('"')}", 'rollback'],
            ][$driverOf($db)];
            DeployerLocks::limit($db);
            try {
                $pdo->exec($take);
            } catch (PDOException $error) { // Without the right to lock it, we cannot tell.
                if (DeployerLocks::timedOut($error)) {
                    return $name;
                }
            } finally {
                rescue(fn () => $pdo->exec($free), null, false);
                DeployerLocks::lift($db);
            }
        }

        return null;
    },
];
