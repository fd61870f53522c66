"""Public tables, which are read from the files of installed or downloaded packages."""
