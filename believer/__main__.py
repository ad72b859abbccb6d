from believer.cli import main

main()
