#!/bin/bash
# A template for your own batch script: `sbatch launch/job.sbatch`, with mpidec on PATH.
# Two minutes before the time limit the run checkpoints, and the job requeues itself and goes on.
#SBATCH --job-name=mpidec
#SBATCH --nodes=2
#SBATCH --ntasks=5
#SBATCH --time=30
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@120

out=dore-$SLURM_JOB_ID.h5

# Use srun, not mpirun, which loses the signal. MPICH needs --mpi=pmi2; `mpidec doctor` says which.
srun --mpi=pmix --kill-on-bad-exit mpidec run --algorithm dore --problem logistic:l2=1e-3 \
    --data synthetic:rows=4000,features=1000 --out "$out" --resume || exit

if [ "$(mpidec show --status "$out")" = interrupted ]; then scontrol requeue "$SLURM_JOB_ID"; fi
