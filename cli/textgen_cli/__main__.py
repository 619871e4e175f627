from textgen_cli.main import main

main()
