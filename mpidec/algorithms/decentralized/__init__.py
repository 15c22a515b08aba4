"""Methods in which agents exchange with their graph neighbours. D(v) stands for (I - W) v."""
