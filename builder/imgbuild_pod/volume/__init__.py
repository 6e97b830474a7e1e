"""What a pod keeps on its volume, since a restart wipes everything else."""
