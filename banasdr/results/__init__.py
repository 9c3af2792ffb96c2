"""`Result`, and what is made from one: its summary, its file, ArviZ data, plots and the report."""
