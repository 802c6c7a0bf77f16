from executor.cli.host import main

main()
