"""The changes that the soak deploys. Each edits the furnished app."""

from collections.abc import Callable

from lab import faults
from lab.project import Project
from lab.soaking.app import HOME, MIDDLEWARE, PRICE, REPORT, ROUTES, append, job, php_class

Change = Callable[[Project], object]
_JOB, _KERNEL = "app/Jobs/RecordedJob.php", "app/Console/Kernel.php"
_LISTENER = "app/Listeners/Thank.php"
_POLLS_THROW = r"\Illuminate\Queue\Worker::popUsing('default', fn () => throw new \RuntimeException('No poll'));"
_NEXT = "return $next($request);"


def _edit(path: str, old: str, new: str) -> Change:
    return lambda project: project.replace(path, old, new)


def _add(path: str, text: str) -> Change:
    return lambda project: append(project, path, text)


def _remove(path: str) -> Change:
    return lambda project: (project.path / path).unlink()


def _in_workers(php: str) -> Change:
    return lambda project: faults.on_boot(project, f"if ({faults.MANAGED_WORKER}) {{ {php} }}")


def _rename_delayed_job(project: Project) -> None:
    _remove("app/Jobs/Digest.php")(project)
    job(project, "WeeklyDigest")


def _vite_entry_is_missing(project: Project) -> None:
    project.write("public/build/manifest.json", "{}")
    append(project, HOME, "@vite('resources/js/app.js')")


def _new_column_in_use(project: Project) -> None:
    column = f"since_{project.version}"
    project.replace(REPORT, "->max(", f"->whereNull('{column}')->max(")
    project.replace(faults.CONTROLLER, "$note = [", f"$note = ['{column}' => null, ")
    project.migration(column, f"Schema::table('notes', fn ($table) => $table->string('{column}')->nullable());")


def _replace_unused_job(project: Project) -> None:
    for path in project.path.glob("app/Jobs/Unused*.php"):
        path.unlink()
    job(project, f"Unused{project.version}")


def _new_page(project: Project) -> None:
    name = f"Page{project.version}"
    php_class(project, f"Http/{name}", f"class {name} {{ public function __invoke() {{ return view('login'); }} }}")
    append(project, ROUTES, f"Route::get('/{name}', App\\Http\\{name}::class);")


def _new_stylesheet(project: Project) -> None:
    project.write(f"public/css/{project.version}.css", "b { color: red }\n")
    append(project, HOME, f'<link rel="stylesheet" href="/css/{project.version}.css?id=1">')


GOOD: dict[str, Change] = {
    "one file": lambda project: None,
    "a job that is running changes": _add(_JOB, "// Changed."),
    "a class with a failing page changes": _edit(REPORT, "class ReportController", "\nclass ReportController"),
    "a job that already fails changes": _edit("app/Jobs/FailingJob.php", "class FailingJob", "\nclass FailingJob"),
    "a class that never loads changes": _add("app/Providers/TelescopeServiceProvider.php", "// Changed."),
    "an unused job is replaced": _replace_unused_job,
    "a new column, in use": _new_column_in_use,
    "a new page": _new_page,
    "a new stylesheet": _new_stylesheet,
}

BROKEN: dict[str, Change] = {
    "syntax error in a job": _edit(_JOB, "$start = hrtime(true);", "$start = hrtime(true)"),
    "syntax error in a controller": _edit(REPORT, "return 'rates';", "return 'rates'"),
    "syntax error in a listener": _edit(_LISTENER, "($event)", "($event"),
    "syntax error in a file of functions": _edit("app/helpers.php", "* 100;", "* ;"),
    "syntax error in a config file": _edit("config/session.php", "return [", "return [["),
    "syntax error in the routes": _add(ROUTES, "Route::get('/half"),
    "syntax error in a migration": lambda project: project.migration("half", "Schema::create("),
    "unclosed @if in a view": _edit("resources/views/invoice.blade.php", "@endif", ""),
    "missing parent class": _remove("app/Billing/Amount.php"),
    "missing trait": _edit(PRICE, "use Rounds;", "use Rounds, Converts;"),
    "missing interface": _remove("app/Billing/Priced.php"),
    "abstract method not implemented": _edit("app/Billing/Amount.php", "{ ", "{ abstract function sign(); "),
    "incompatible method signature": _edit("app/Billing/Priced.php", "int $count", "string $count"),
    "class in the wrong namespace": _edit(REPORT, r"namespace App\Http;", r"namespace App\Http\Controllers;"),
    "missing service provider": _edit("bootstrap/providers.php", "return [", r"return [App\Providers\Gone::class,"),
    "route to a missing method": _edit(REPORT, "function invoice", "function bill"),
    "route to a missing controller": _add(ROUTES, r"Route::post('/pay', [App\Http\PayController::class, 'store']);"),
    "route with unknown middleware": _add(ROUTES, "Route::view('/admin', 'login')->middleware('admins');"),
    "missing listener": _remove(_LISTENER),
    "listener without its method": _edit(_LISTENER, "function handle", "function run"),
    "scheduled command that does not exist": _edit(_KERNEL, "app:tidy", "app:tidy-up"),
    "delayed jobs of a renamed class": _rename_delayed_job,
    "middleware breaks all but /up": _edit(MIDDLEWARE, _NEXT, f"$request->is('up') || $request->user->id(); {_NEXT}"),
    "every page fails": lambda project: faults.on_boot(project, "if (PHP_SAPI !== 'cli') throw new \\Exception;"),
    "undefined variable on /": _add(HOME, "{{ $greeting }}"),
    "missing included view": _remove("resources/views/footer.blade.php"),
    "missing Blade component": _remove("resources/views/components/badge.blade.php"),
    "link to a route name that is gone": _edit(ROUTES, "->name('login')", "->name('sign-in')"),
    "broken login page": _add("resources/views/login.blade.php", "{{ $form->open() }}"),
    "controller needs an unbound interface": _edit(faults.CONTROLLER, "home()\n", "home(\\App\\Billing\\Priced $p)\n"),
    "missing stylesheet": _remove("public/css/app.css"),
    "entry missing from Vite's manifest": _vite_entry_is_missing,
    "/ reads a missing table": _add(HOME, r"{{ Illuminate\Support\Facades\DB::table('banners')->count() }}"),
    "migration fails": lambda project: project.migration("fail", "DB::statement('create tabel banners (id)');"),
    # No rehearsal can see these.
    "a changed job always throws": _edit(_JOB, "$record = [", "throw new \\RuntimeException('No'); $record = ["),
    "a job's helper has a TypeError": _edit(PRICE, "$count * 9.5", "[$count]"),
    "an unlisted page has a TypeError": _edit(REPORT, "return ['notes'", "strlen([]); return ['notes'"),
    "an unlisted page writes a missing column": _edit(faults.CONTROLLER, "'legacy' =>", "'nowhere' =>"),
    "every page fails under PHP-FPM alone": faults.answers_500,
    "every poll throws": lambda project: faults.on_boot(project, _POLLS_THROW),
    "workers crash at boot": faults.workers_crash,
    "workers die after a job": _in_workers("$this->app['queue']->after(fn () => exit(1));"),
    "workers die at their second poll": faults.workers_die_on_second_poll,
}
