"""The example data; see README.md in this folder for the sources."""
