"""`executor-ctl`: the operator's command."""

from executor.cli.app import program

COMMANDS = {
    "submit": "submit:submit",
    "list": "jobs:list_jobs",
    "show": "jobs:show",
    "summary": "summary:summary",
    "diff": "work:diff",
    "checkout": "work:checkout",
    "logs": "jobs:logs",
    "watch": "watch:watch",
    "wait": "jobs:wait",
    "cancel": "jobs:cancel",
    "retry": "jobs:retry",
    "hold": "jobs:hold",
    "release": "jobs:release",
    "status": "supervision:status",
    "top": "top:top",
    "stop": "supervision:stop",
    "pause": "supervision:pause",
    "unpause": "supervision:unpause",
    "reload": "supervision:reload",
    "hosts": "hosts:hosts",
    "drain": "hosts:drain",
    "gc": "gc:gc",
    "completion": "completion:completion",
}

main = program("executor-ctl", "Submit jobs, follow them and steer the supervisor.", COMMANDS)

if __name__ == "__main__":
    main()
