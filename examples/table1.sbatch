#!/bin/bash
# Table 1 under SLURM, one row per job. Before its time limit a job saves and requeues itself.
#
#   sbatch examples/table1.sbatch table1 --data=/path/to/S3DIS
#
# The arguments are those of `deep-gcns sweep`. Flags to `sbatch` replace the lines below.
#SBATCH --job-name=table1
#SBATCH --array=1-20
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# In the background, since the shell runs a trap only between commands or during `wait`.
deep-gcns sweep "$@" --rows="$SLURM_ARRAY_TASK_ID" &
sweep=$!

save_and_requeue() {
    kill -USR1 "$sweep"
    wait "$sweep"
    code=$?
    # Above 128, a signal stopped it. Otherwise it had finished or failed already.
    if ((code > 128)); then
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
    fi
    exit "$code"
}
trap save_and_requeue USR1
# Cancellation and preemption signal every process. The job must last until the run has saved.
trap 'kill -TERM "$sweep"; wait "$sweep"; exit' TERM
wait "$sweep"
