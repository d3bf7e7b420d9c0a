"""What runs in the loop. Arrays in, arrays out: no sockets, files, clocks or threads."""
