"""A reader for each file format. All return `RawTable` chunks, and none infers the type of a column."""
