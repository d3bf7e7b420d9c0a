"""Everything that touches the outside: sockets, files, processes, the browser and the command line."""
