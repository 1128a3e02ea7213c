<?php

namespace App\Http;

use App\Jobs\FailingJob;
use App\Jobs\RecordedJob;
use App\Support\Lab;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\DB;

class SiteController
{
    public function up()
    {
        return 'up';
    }

    public function home()
    {
        return view('home', ['version' => Lab::VERSION, 'release' => Lab::release()]);
    }

    public function notes()
    {
        $note = ['body' => Lab::release(), 'legacy' => 'old'];
        $id = DB::table('notes')->insertGetId($note);

        return ['count' => DB::table('notes')->count(), 'note' => DB::table('notes')->find($id, array_keys($note))];
    }

    public function slow(Request $request)
    {
        usleep((int) ($request->query('seconds', 1) * 1e6));

        return $this->home();
    }

    public function dispatch(Request $request)
    {
        $id = $request->query('id', uniqid());
        $mode = $request->query('mode', 'sleep');
        $job = $mode === 'fail' ? new FailingJob($id) : new RecordedJob($id, (float) $request->query('seconds'), $mode);

        dispatch($job->onConnection($request->query('connection'))
            ->onQueue($request->query('queue'))
            ->delay((int) $request->query('delay') ?: null));

        return $id;
    }
}
