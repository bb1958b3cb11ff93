"""`python -m roaddata`."""

from roaddata.cli import main

if __name__ == "__main__":
    main()
