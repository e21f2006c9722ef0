#!/usr/bin/env bash
# Prints the CUDA major version to install for: 12, 13 or none. Prints old-driver if no build would work.
driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || driver=
driver=${driver%%.*}
gpus=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d . | sort -n)
oldest_gpu=$(head -n 1 <<< "$gpus")

# CUDA 12 needs driver 525; CUDA 13 needs driver 580, and compute capability 7.5.
if ! [ "$driver" -ge 525 ] 2>/dev/null; then
    echo none
elif [ "$driver" -ge 580 ] && [ "$oldest_gpu" -ge 75 ] 2>/dev/null; then
    echo 13
elif [ "$oldest_gpu" -ge 100 ] 2>/dev/null; then
    echo old-driver
else
    echo 12
fi
