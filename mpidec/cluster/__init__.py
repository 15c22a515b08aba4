"""Starting ranks: hostfiles, launchers and SLURM."""
