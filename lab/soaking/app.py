"""The lab app, grown to have the parts of a real one, and its blemishes. None of them is a reason to refuse it."""

from lab import faults
from lab.project import Project

PAGES = ("/", "/notes", "/login", "/report")
OUTAGE = "/var/lib/lab/outage"  # Names the one release that it spares, so that it begins with the switch.
ROUTES, MIDDLEWARE = "routes/web.php", "app/Http/Middleware/Greet.php"
PRICE, REPORT, HOME = "app/Billing/Price.php", "app/Http/ReportController.php", "resources/views/home.blade.php"

_JOB = r"""implements \Illuminate\Contracts\Queue\ShouldQueue
{
    use \Illuminate\Bus\Queueable;

    public function handle()
    {
        %s
    }
}"""
_IS_OUT = rf"is_file('{OUTAGE}') && file_get_contents('{OUTAGE}') !== \App\Support\Lab::release()"
_CLASSES = {
    "Billing/Priced": "interface Priced { public function cents(int $count): int; }",
    "Billing/Rounds": "trait Rounds { private function round(float $cents): int { return (int) round($cents); } }",
    "Billing/Amount": "abstract class Amount { abstract public function currency(): string; }",
    "Billing/Price": """class Price extends Amount implements Priced
{
    use Rounds;

    public function cents(int $count): int { return $this->round($count * 9.5); }

    public function currency(): string { return 'EUR'; }
}""",
    "Billing/Provider": f"""class Provider
{{
    public static function call() {{ if ({_IS_OUT}) throw new \\RuntimeException('cURL error 7: connection refused'); }}
}}""",
    "Http/Middleware/Greet": "class Greet { public function handle($request, $next) { return $next($request); } }",
    "Http/ReportController": r"""class ReportController
{
    public function show() { return ['notes' => \Illuminate\Support\Facades\DB::table('notes')->max('id')]; }

    public function invoice() { return view('invoice', ['paid' => true]); }

    public function rates() { \App\Billing\Provider::call(); return 'rates'; }

    public function flaky() { return strlen([]); }
}""",
    "Events/Paid": "class Paid {}",
    "Listeners/Thank": "class Thank { public function handle($event) {} }",
    "Console/Commands/Tidy": r"""class Tidy extends \Illuminate\Console\Command
{
    protected $signature = 'app:tidy';

    public function handle() {}
}""",
    "Jobs/Digest": "class Digest " + _JOB % "",
    "Jobs/Charge": "class Charge " + _JOB % r"\App\Billing\Provider::call();",
    "Jobs/Fatal": "class Fatal " + _JOB % "posix_kill(getmypid(), 9);",
    # Its parent is in a development package.
    "Providers/TelescopeServiceProvider": r"class TelescopeServiceProvider extends \Laravel\Telescope\Provider {}",
}
_ROUTES = r"""
Route::view('/login', 'login')->name('login');
Route::get('/account', fn () => redirect()->route('login'));
Route::get('/report', [App\Http\ReportController::class, 'show'])->middleware(App\Http\Middleware\Greet::class);
Route::get('/invoice', [App\Http\ReportController::class, 'invoice']);
Route::get('/rates', [App\Http\ReportController::class, 'rates']);
Route::get('/flaky', [App\Http\ReportController::class, 'flaky']);
Route::get('/forgotten', [App\Http\ReportController::class, 'removedLongAgo']);
Route::get('/queue/{job}', function ($job) {
    $class = "App\\Jobs\\$job";
    dispatch((new $class)->delay((int) request('delay') ?: null));
});
"""
_FILES = {
    "app/helpers.php": "<?php\n\nfunction cents($count) { return $count * 100; }\n",
    "public/css/app.css": "p { margin: 0 }\n",
    "resources/views/components/badge.blade.php": "<b>{{ $slot }}</b>\n",
    "resources/views/footer.blade.php": '<a href="{{ route(\'login\') }}">Log in</a> <img src="/img/lost.png">\n',
    "resources/views/invoice.blade.php": "@if ($paid)\nPaid\n@endif\n",
    "resources/views/login.blade.php": '<script src="https://cdn.example.com/a.js"></script><form></form>\n',
}


def php_class(project: Project, name: str, body: str) -> None:
    namespace = "\\".join(["App", *name.split("/")[:-1]])
    project.write(f"app/{name}.php", f"<?php\n\nnamespace {namespace};\n\n{body}\n")


def job(project: Project, name: str) -> None:
    php_class(project, f"Jobs/{name}", f"class {name} {_JOB % ''}")


def append(project: Project, path: str, text: str) -> None:
    project.write(path, f"{project.read(path)}{text}\n")


def furnish(project: Project) -> None:
    for name, body in _CLASSES.items():
        php_class(project, name, body)
    for path, text in _FILES.items():
        project.write(path, text)
    append(project, ROUTES, _ROUTES)
    append(project, HOME, '<link rel="stylesheet" href="{{ asset(\'css/app.css\') }}">')
    append(project, HOME, "<x-badge>new</x-badge> @include('footer')")
    project.replace("app/Http/Kernel.php", "Maintenance::class]", r"Maintenance::class, Middleware\Greet::class]")
    project.replace("app/Jobs/RecordedJob.php", "$record = [", "(new \\App\\Billing\\Price)->cents(1);\n$record = [")
    schedule = "protected function schedule($schedule) { $schedule->command('app:tidy')->daily(); }"
    project.replace("app/Console/Kernel.php", "protected function commands", f"{schedule}\nprotected function commands")
    faults.on_boot(project, r"$this->app['events']->listen(\App\Events\Paid::class, \App\Listeners\Thank::class);")
