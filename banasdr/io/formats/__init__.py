"""One module for each family of files: `read` gives a Source, and `sink`, where it exists, takes repaired rows."""
