"""`python -m ringway` is the `ringway` command."""

from ringway._cli.main import main

if __name__ == "__main__":
    main()
