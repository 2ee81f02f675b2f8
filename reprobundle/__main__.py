from reprobundle.cli import main

main()
