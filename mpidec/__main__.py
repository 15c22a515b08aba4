from mpidec.cli import main

main()
