"""Changes to the lab app that a deploy has to cope with. Each edits a Project and commits."""

from lab.project import Project

CONTROLLER = "app/Http/SiteController.php"
MANAGED_WORKER = r"\App\Support\Lab::isManagedWorker()"


def on_boot(project: Project, php: str) -> None:
    """Run these statements whenever the app boots."""
    project.replace("app/Providers/AppServiceProvider.php", "// on boot", f"{php}\n        // on boot")
    project.commit("Change the boot")


def workers_crash(project: Project) -> None:
    """Only under Supervisor or systemd, so that no trial boot can see it."""
    on_boot(project, rf"if ({MANAGED_WORKER}) throw new \RuntimeException('Worker crashed on purpose');")


def workers_hang(project: Project) -> None:
    on_boot(project, f"while ({MANAGED_WORKER}) sleep(1);")


def workers_die_on_second_poll(project: Project) -> None:
    die = r"static $polls = 0; if (++$polls == 2) throw new \RuntimeException('Worker died on purpose');"
    on_boot(project, f"if ({MANAGED_WORKER}) $this->app['queue']->looping(function () {{ {die} }});")


def answers_500(project: Project) -> None:
    """Only under PHP-FPM, so that no rehearsal can see it."""
    on_boot(project, r"if (PHP_SAPI === 'fpm-fcgi') throw new \RuntimeException('Request failed on purpose');")


def syntax_error(project: Project) -> None:
    on_boot(project, "this is not PHP;")


def add_column(project: Project) -> None:
    """Add notes.title, and use it in /notes."""
    project.replace(CONTROLLER, "$note = [", "$note = ['title' => 'new', ")
    project.migration("add_title_to_notes", _alter_notes("$table->string('title')->nullable();"))


def drop_column(project: Project) -> None:
    """Drop notes.legacy, which the previous release uses in /notes."""
    project.replace(CONTROLLER, ", 'legacy' => 'old'", "")
    drop = _alter_notes("$table->dropColumn('legacy');")
    if project.laravel == 8:  # Its dropColumn() needs Doctrine DBAL on SQLite.
        drop = "DB::statement('ALTER TABLE notes DROP COLUMN legacy');"
    project.migration("drop_legacy_from_notes", drop)


def rename_column(project: Project, old: str = "legacy", new: str = "modern") -> None:
    """Rename a column of notes that /notes writes and reads."""
    project.replace(CONTROLLER, f"'{old}' =>", f"'{new}' =>")
    project.migration(f"rename_{old}", f"DB::statement('ALTER TABLE notes RENAME COLUMN {old} TO {new}');")


def failing_migration(project: Project) -> None:
    """Create the table `halfway`, then throw."""
    create = "Schema::create('halfway', function (Blueprint $table) { $table->id(); });"
    project.migration("fail_halfway", f"{create} throw new RuntimeException('Migration failed on purpose');")


def _alter_notes(change: str) -> str:
    return f"Schema::table('notes', function (Blueprint $table) {{ {change} }});"
