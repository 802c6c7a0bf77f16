"""`executor-ctl`: the operator's command."""

from executor.cli.app import program
from executor.cli.completion import completion
from executor.cli.gc import gc
from executor.cli.hosts import drain, hosts
from executor.cli.jobs import cancel, hold, list_jobs, logs, release, retry, show, wait
from executor.cli.submit import submit
from executor.cli.summary import summary
from executor.cli.supervision import pause, reload, status, stop, unpause
from executor.cli.top import top
from executor.cli.watch import watch
from executor.cli.work import checkout, diff

main = program(
    "executor-ctl",
    "Submit jobs, follow them and steer the supervisor.",
    [
        submit,
        list_jobs,
        show,
        summary,
        diff,
        checkout,
        logs,
        watch,
        wait,
        cancel,
        retry,
        hold,
        release,
        status,
        top,
        stop,
        pause,
        unpause,
        reload,
        hosts,
        drain,
        gc,
        completion,
    ],
)

if __name__ == "__main__":
    main()
