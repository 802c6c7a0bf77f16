"""`executor-ctl` is the operator's command. It submits jobs and steers the supervisor."""

from gc import set_threshold

from executor.cli import lasting

with lasting():
    from executor.cli.app import program

# With Python's 700, a long list of jobs is searched for garbage over and over while it is built.
set_threshold(50_000)

COMMANDS = {
    "submit": "ctl.submit:submit",
    "list": "ctl.jobs:list_jobs",
    "show": "ctl.jobs:show",
    "summary": "ctl.summary:summary",
    "batch": "ctl.batch:batch",
    "schedules": "ctl.schedules:schedules",
    "diff": "ctl.work:diff",
    "checkout": "ctl.work:checkout",
    "logs": "ctl.jobs:logs",
    "watch": "ctl.watch:watch",
    "wait": "ctl.jobs:wait",
    "cancel": "ctl.jobs:cancel",
    "retry": "ctl.jobs:retry",
    "answer": "ctl.jobs:answer",
    "say": "ctl.jobs:say_to_agent",
    "hold": "ctl.jobs:hold",
    "release": "ctl.jobs:release",
    "status": "ctl.supervisor:status",
    "top": "ctl.top:top",
    "stop": "ctl.supervisor:stop",
    "pause": "ctl.supervisor:pause",
    "unpause": "ctl.supervisor:unpause",
    "reload": "ctl.supervisor:reload",
    "restart": "ctl.supervisor:restart",
    "hosts": "ctl.supervisor:hosts",
    "drain": "ctl.supervisor:drain",
    "gc": "ctl.gc:gc",
    "completion": "completion:completion",
}

main = program("executor-ctl", "Submit jobs, follow them and steer the supervisor.", COMMANDS)
