"""Methods in which workers exchange with a master, which may be sharded over them."""
