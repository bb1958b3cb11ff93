"""One module for each format, and the reading and writing that all of them share."""
