#!/bin/bash
# One campaign as a Slurm job array. The arguments after the folder go to `pmisim fuzz`:
#
#   sbatch --array=1-4 campaign.sbatch results --model hydra-5.0.2 --inject all --seeds 40000000
#   pmisim merge results/shard-*
#
# A task that was cancelled or ran out of time goes on from its folder when it is submitted again.
# To submit only some tasks again, say how many there are in all: SHARDS=4 sbatch --array=3 ...
#SBATCH --job-name=pmisim
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
set -euo pipefail

folder=${1:?name a folder that every node can write to}
shift
index=${SLURM_ARRAY_TASK_ID:?submit this with --array}

exec pmisim fuzz --shard "$index/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" --out "$folder/shard-$index" \
    --jobs "${SLURM_CPUS_PER_TASK:-1}" "$@"
