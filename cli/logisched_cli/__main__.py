from logisched_cli.main import main

main()
