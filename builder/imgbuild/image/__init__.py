"""From locks to Dockerfiles to images. The engine is wrapped here and nowhere else."""
