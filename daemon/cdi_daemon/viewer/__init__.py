"""The read-only view of a live daemon or a recording: the process that serves it, and in `page/` the browser's part."""
