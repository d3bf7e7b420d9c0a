"""Reading users' files and writing results. Input is checked here, and each format is opened in one place."""
