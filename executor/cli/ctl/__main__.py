from executor.cli.ctl import main

main()
