"""What is done to a process on old code, as a table. Each row differs from an idle worker that saw the stamp."""

import pytest

from deployer.agent.processes import kinds
from deployer.agent.processes.jobs import Feed
from deployer.agent.processes.procfs import CpuSample
from deployer.agent.processes.restart_plan import (
    Action,
    Activity,
    Observed,
    Progress,
    SecondLook,
    plan_restart,
    why_it_may_stay,
)

WAKE, UNBLOCK, COMMAND = Action.WAKE, Action.UNBLOCK, Action.RUN_RESTART_COMMAND
LOOK, STAMP, TERMINATE = Action.LOOK_AGAIN, Action.STAMP_AGAIN, Action.TERMINATE
NOW = 1000


def activity(waiting, sleeping, ran=False, age=60):
    return [Activity(CpuSample(waiting, 7, sleeping), CpuSample(waiting, 7 + ran, sleeping), age)]


ASLEEP, JUST_RAN = activity(True, True), activity(True, True, ran=True)
RUNNING, BLOCKED, HIDDEN = activity(False, False), activity(True, False), activity(True, None)
JOB = {"1": "Import"}
FINISHING, TOLD = "finishing Import", "was told to stop, and may be finishing a job"
WAITING = "waiting for its child to finish"


def seen(command="queue:work", cpu=ASLEEP, reserved=(), since=1, block_for=None, look=None, **progress):
    reserved = None if reserved is None else dict(reserved)
    progress = {"saw_restart_stamp": True, "first_jobs": reserved, "still_since": NOW, **progress}
    feed = Feed("redis", ("default",), block_for, retry_after=90)
    invocation = kinds.parse(["artisan", *command.split()])
    return Observed(NOW, invocation, feed, reserved, cpu, Progress(NOW - since, **progress), look)


def missed(cpu=ASLEEP, reserved=(), since=1, was_asked=False, **look):
    """The second look at a worker that did not see the stamp."""
    look = SecondLook(**{"activity": cpu, **look})
    return seen(cpu=cpu, reserved=reserved, since=since, look=look, saw_restart_stamp=False, was_asked=was_asked)


def service(command, **how):
    return seen(command, cpu=[], reserved=None, **{"saw_restart_stamp": False, **how})


CASES = {
    "idle": (seen(), [WAKE], ""),
    "idle, under Horizon": (seen("horizon:work"), [WAKE], ""),
    "idle, and just woken": (seen(woken_at=NOW - 0.1), [], ""),
    "ran while the queue was asked": (seen(cpu=JUST_RAN), [], ""),
    "sleeps inside a job": (seen(reserved=JOB), [], FINISHING),
    "a driver that lists no reserved jobs": (seen(reserved=None, since=99), [], TOLD),
    "a job may have outlasted retry_after": (seen("queue:work --timeout=90", since=99), [], TOLD),
    "no timeout": (seen("queue:work --timeout=0", since=99), [], TOLD),
    "another account's, only now still": (seen(cpu=HIDDEN), [], ""),
    "another account's, still for a while": (seen(cpu=HIDDEN, still_since=NOW - 0.2), [WAKE], ""),
    "waits on block_for": (seen(cpu=BLOCKED, block_for=0), [UNBLOCK], ""),
    "waits on something else": (seen(cpu=BLOCKED), [], ""),
    "--once": (seen("queue:work --once", saw_restart_stamp=False), [], "leaves after one job"),
    "--once, in its job": (seen("queue:work --once", reserved=JOB), [], FINISHING),
    "within its poll": (seen(since=4.9), [WAKE], ""),
    "outstays its poll": (seen(since=5.1), [WAKE, LOOK], ""),
    "block_for lengthens the poll": (seen(since=9.9, block_for=5), [WAKE], ""),
    "outstays its poll in a job from before": (seen(since=99, reserved=JOB), [], FINISHING),
    "outstays its poll, and takes new jobs": (seen(since=99, reserved=JOB, first_jobs={}), [LOOK], FINISHING),
    "outstays its poll, second look": (seen(since=99, look=SecondLook(ASLEEP)), [TERMINATE], ""),
    "the job from before is the one named": (seen(reserved={**JOB, "2": "Mail"}, first_jobs=JOB), [], FINISHING),
    "terminated, and idle": (seen(saw_restart_stamp=False, was_terminated=True), [WAKE], TOLD),
    "missed the stamp": (seen(saw_restart_stamp=False), [LOOK], ""),
    "missed it, and has left": (missed(activity=[]), [], ""),
    "missed it, idle": (missed(), [TERMINATE], ""),
    "missed it, idle, through sudo": (missed(needs_sudo=True), [STAMP], ""),
    "missed it, and we may not signal": (missed(may_signal=False, stamp_reaches_it=False), [STAMP], ""),
    "missed it, in a job": (missed(RUNNING, JOB), [STAMP], FINISHING),
    "missed it twice, in a job": (missed(RUNNING, JOB, was_asked=True), [TERMINATE], FINISHING),
    "missed it, booting": (missed(RUNNING, in_loop=False), [TERMINATE], ""),
    "missed it, booting, through sudo": (missed(RUNNING, in_loop=False, needs_sudo=True), [], ""),
    "hangs in its boot, through sudo": (missed(RUNNING, since=3, in_loop=False, needs_sudo=True), [TERMINATE], ""),
    "private cache, in a job": (missed(RUNNING, JOB, stamp_reaches_it=False), [TERMINATE], FINISHING),
    "private cache, asleep in a job": (missed(ASLEEP, JOB, stamp_reaches_it=False), [], FINISHING),
    "private cache, asleep by the second look": (
        missed(RUNNING, JOB, activity=ASLEEP, stamp_reaches_it=False),
        [],
        FINISHING,
    ),
    "private cache, may be asleep in a job": (missed(HIDDEN, JOB, stamp_reaches_it=False), [], FINISHING),
    "private cache, in a job, no pcntl": (
        missed(RUNNING, JOB, stamp_reaches_it=False, has_pcntl=False, in_loop=False),
        [],
        FINISHING,
    ),
    "listener, idle child": (seen("queue:listen"), [LOOK], ""),
    "listener, idle child, second look": (seen("queue:listen", look=SecondLook(ASLEEP)), [TERMINATE], ""),
    "listener, child asleep in a job": (seen("queue:listen", reserved=JOB), [], FINISHING),
    "listener, child booting": (seen("queue:listen", RUNNING), [], WAITING),
    "listener, child too young for a job": (seen("queue:listen", activity(False, False, age=0.01)), [LOOK], ""),
    "listener, child born since the census": (
        seen("queue:listen", [], look=SecondLook([ASLEEP[0]._replace(before=None)])),
        [],
        WAITING,
    ),
    "listener, terminated": (seen("queue:listen", RUNNING, was_terminated=True), [], ""),
    "scheduler, task asleep": (seen("schedule:work", reserved=None), [], WAITING),
    "scheduler, no task": (seen("schedule:work", [], None, look=SecondLook()), [TERMINATE], ""),
    "Reverb": (service("reverb:start"), [COMMAND, LOOK], ""),
    "Reverb, asked": (service("reverb:start", was_asked=True, saw_restart_stamp=True, since=6.9), [], ""),
    "Reverb, stays": (service("reverb:start", was_asked=True, saw_restart_stamp=True, since=7.1), [TERMINATE], ""),
    "Reverb, its command failed": (service("reverb:start", was_asked=True), [TERMINATE], ""),
    "Octane": (service("octane:start"), [TERMINATE], ""),
    "Octane, terminated": (service("octane:start", was_terminated=True), [], "was told to stop"),
    "Horizon's master is not ours to end": (service("horizon"), [], ""),
    "nor is its supervisor": (service("horizon:supervisor"), [], ""),
}


@pytest.mark.parametrize("name", CASES)
def test_the_plan(name):
    observed, actions, excuse = CASES[name]
    assert (plan_restart(observed), why_it_may_stay(observed)) == (actions, excuse)
