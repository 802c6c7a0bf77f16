"""`executor`: the host's command."""

from executor.cli.app import program

COMMANDS = {
    "run": "run:run",
    "exec": "execute:execute",
    "init": "init:init",
    "doctor": "doctor:doctor",
    "move-queue": "move:move_queue",
    "install-service": "install:install_service",
    "serve": "serve:serve",
    "token": "tokens:token",
}

main = program("executor", "Run unattended jobs against git repositories.", COMMANDS)

if __name__ == "__main__":
    main()
