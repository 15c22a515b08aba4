"""Reading users' data. A table is a source of rows, and a shard is the rows that one agent holds."""
