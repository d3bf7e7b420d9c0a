"""Recordings of the live loop: their layout on disk, the writer that a worker runs, the reader, and replay."""
