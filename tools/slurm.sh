#!/usr/bin/env bash
# Trains on SLURM, and resumes exactly after preemption or the time limit:
#   sbatch tools/slurm.sh runs/ant task=ant seed=0
# With --array=0-2, each element takes its index as the seed, and runs/ant-INDEX as its run directory.
# For more ranks, raise --nodes and --ntasks-per-node. For GPUs, add --gpus-per-node and trainer.accelerator=gpu.
#SBATCH --job-name=lsr
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
run_directory=$1
shift

job_id=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
    job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID  # the last element's SLURM_JOB_ID is that of the whole array
    run_directory=$run_directory-$SLURM_ARRAY_TASK_ID
    set -- seed="$SLURM_ARRAY_TASK_ID" "$@"
fi

# The embedded store is SQLite, which a network file system can corrupt. To publish a run afterward:
#   lsr resume runs/ant tracking=true
tracking=false
[[ -n ${MLFLOW_TRACKING_URI:-} && $MLFLOW_TRACKING_URI != sqlite* ]] && tracking=true

if compgen -G "$run_directory/checkpoints/*.ckpt" > /dev/null; then
    srun lsr resume "$run_directory" tracking=$tracking
else
    srun lsr train tracking=$tracking "$@" out="$run_directory" cores="$SLURM_CPUS_PER_TASK" \
        trainer.num_nodes="$SLURM_JOB_NUM_NODES" trainer.devices="$SLURM_NTASKS_PER_NODE"
fi
status=$?

# USR1 precedes the time limit. After preemption, SLURM requeues the job itself.
if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$job_id"
fi
exit "$status"
