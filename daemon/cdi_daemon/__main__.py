"""`python -m cdi_daemon` is the `cdi-daemon` command."""

from cdi_daemon.cli import main

if __name__ == "__main__":
    main()
