"""Running a task on another machine, over ssh or through Slurm."""
