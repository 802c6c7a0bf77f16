"""This table lists the commands of `executor`."""

from executor.cli import lasting

with lasting():
    from executor.cli.app import program

COMMANDS = {
    "run": "host.run:run",
    "exec": "host.exec:execute",
    "init": "host.init:init",
    "doctor": "host.doctor:doctor",
    "move-queue": "host.queue_admin:move_queue",
    "install-service": "host.install_service:install_service",
    "dashboard": "host.dashboard:dashboard",
    "serve": "host.serve:serve",
    "token": "host.queue_admin:token",
}

group = program("executor", "Run unattended jobs against git repositories.", COMMANDS)
