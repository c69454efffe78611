"""`python -m softwood`."""

from softwood.cli import main

if __name__ == "__main__":
    main()
