"""Files to labelled arrays and back.

`open_export` settles the layout, the channels and the time grid. The readings then come whole or in blocks, and go
back the same way through `open_writer`. A writer may lag behind the reader, and take blocks of other lengths.

Wide text and Parquet files pass through in chunks: beyond a block, they cost a few numbers for each row. Rows out of
order are held until their turn. Long tables and the other formats are held whole.
"""

from banasdr.io.export import Block, Export, open_export, read
from banasdr.io.options import ReadOptions
from banasdr.io.writing import Writer, open_writer, write

__all__ = ["Block", "Export", "ReadOptions", "Writer", "open_export", "open_writer", "read", "write"]
