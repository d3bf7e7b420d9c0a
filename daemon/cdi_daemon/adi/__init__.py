"""The files of the ADI search: its results and figure, folders of sequences, and learned weights."""
