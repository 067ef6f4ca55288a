"""Running a workflow somewhere else: as a Ray job, through Slurm or through KubeRay."""
