#!/bin/bash
# One Leasehold worker as a Slurm job. See docs/slurm.md.
#
#   leasehold autoscale --queue batch --max 20 --slots 4 --start 'sbatch worker.sbatch'
#
# sbatch passes its environment on, and with it the worker's name, queue, slots and server. Options of sbatch
# override the lines below, and the arguments after this file's name go to `leasehold worker`.
#SBATCH --job-name=leasehold
#SBATCH --output=leasehold-%j.log
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
# autoscale replaces a worker that has gone, so Slurm must not do that too.
#SBATCH --no-requeue
set -euo pipefail

export LEASEHOLD_EXIT_WHEN_IDLE=${LEASEHOLD_EXIT_WHEN_IDLE:-2m}
export LEASEHOLD_SLOTS=${LEASEHOLD_SLOTS:-$SLURM_CPUS_ON_NODE}

# Slurm prints the time that is left as [[DAYS-]HOURS:]MINUTES:SECONDS.
left=$(squeue --noheader --jobs "$SLURM_JOB_ID" --format %L)
if [[ $left =~ ^((([0-9]+)-)?([0-9]+):)?([0-9]+):([0-9]+)$ ]]; then
    days=${BASH_REMATCH[3]:-0} hours=${BASH_REMATCH[4]:-0} minutes=${BASH_REMATCH[5]} seconds=${BASH_REMATCH[6]}
    lifetime=(--lifetime "$((((10#$days * 24 + 10#$hours) * 60 + 10#$minutes) * 60 + 10#$seconds))s")
elif [[ $left == UNLIMITED ]]; then
    lifetime=()
else
    echo "Cannot tell how long this job may run: squeue says '$left'." >&2
    exit 1
fi

# Where no cgroup confines the job, the worker would offer the whole node.
resources=(--resource "cpu=$SLURM_CPUS_ON_NODE")
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_ON_NODE))}
if ((megabytes > 0)); then
    resources+=(--resource "memory=${megabytes}MiB")
fi

# Workers' folders go on the node's own disk. A later job there takes one over, with its cache of files.
export XDG_STATE_HOME=${TMPDIR:-/tmp}/leasehold-$UID
(umask 077 && mkdir -p "$XDG_STATE_HOME")
if [[ -L $XDG_STATE_HOME || ! -O $XDG_STATE_HOME ]]; then
    echo "$XDG_STATE_HOME is not this user's own folder. Set TMPDIR to another place." >&2
    exit 1
fi

# With exec, `scancel --batch --signal TERM` reaches the worker, and not its tasks.
exec leasehold worker "${lifetime[@]}" "${resources[@]}" "$@"
