from glucli.cli.app import main

main()
