from ophooks.cli import main

main()
