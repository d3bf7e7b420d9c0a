"""The live daemon. One thread owns the sockets and the kernels; `daemon` is its loop and the rest are its parts."""
