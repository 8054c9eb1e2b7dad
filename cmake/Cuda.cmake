# Finds the CUDA toolkit, cuDNN, its frontend and NCCL. Sets SHARDTUNE_WITH_CUDA.
set(SHARDTUNE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if nvcc is found")
set(SHARDTUNE_WITH_CUDA OFF)
