"""One module for each family of files.

`read` gives a Source. `sink` writes a new file from rows. A format that holds more than a table has `revise`, which
writes a copy of the input with only the changed cells and rows replaced. `check`, if there is one, refuses beforehand.
"""
