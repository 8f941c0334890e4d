#!/bin/bash
# One campaign as a Slurm array. Run `quantfuzz setup` first, with a cache that the nodes can read.
#
#   job=$(sbatch --parsable --array=1-8 examples/shards.sbatch FOLDER --time 1h)
#   sbatch --dependency="afterany:$job" --wrap 'quantfuzz merge FOLDER/shard-* --out all'
#
# FOLDER is on a file system that the nodes share. What follows it goes to `quantfuzz fuzz`.
#SBATCH --job-name=quantfuzz
#SBATCH --cpus-per-task=1

quantfuzz fuzz --seed "$SLURM_ARRAY_JOB_ID" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" \
    --jobs "$SLURM_CPUS_PER_TASK" --out "$1/shard-$SLURM_ARRAY_TASK_ID" "${@:2}"
# A new bug is no failure of the job.
(($? <= 1))
