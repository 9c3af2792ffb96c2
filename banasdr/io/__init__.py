"""Files to labelled arrays and back.

`open_export` makes a first pass that settles the layout, the channels and the time grid. The readings can then be
taken whole (`export.values` and `export.reasons`, or `export.data` with labels) or in blocks, and go back the same way:

    export = open_export("day.csv")
    with open_writer(export, "repaired.csv") as writer:
        for start, values, reasons in export.blocks(9000):
            writer.write(repaired, changed)

Blocks are (time, channel) on the regular grid, in order and without overlap. The writer reads the input again on its
own, so it may lag behind the reader and take blocks of other lengths. It takes only the `changed` cells from
`repaired`, and its file appears once every frame has been written. `export.label(values, start)` adds coordinates.

Wide text and Parquet files pass through in chunks: beyond a block, they cost a few numbers for each row. Rows out of
order are held until their turn. Long tables and the other formats are held whole.
"""

from banasdr.io.export import Block, Export, open_export, read
from banasdr.io.options import ReadOptions
from banasdr.io.writing import Writer, open_writer, write

__all__ = [
    "Block",
    "Export",
    "ReadOptions",
    "Writer",
    "open_export",
    "open_writer",
    "read",
    "write",
]
