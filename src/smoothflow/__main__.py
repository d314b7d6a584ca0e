from smoothflow.cli import main

main()
