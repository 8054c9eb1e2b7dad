# Finds the CUDA toolkit, cuDNN, its frontend and NCCL. Sets SHARDTUNE_WITH_CUDA, and defines the
# targets shardtune_cudnn and shardtune_nccl.
set(SHARDTUNE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if nvcc is found")
set(SHARDTUNE_WITH_CUDA OFF)
if(NOT SHARDTUNE_CUDA)
  return()
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  if(NOT SHARDTUNE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "SHARDTUNE_CUDA is ON, but nvcc was not found; put it on the PATH")
  endif()
  message(STATUS "nvcc was not found: building without the CUDA back end")
  return()
endif()

# Turing, Ampere (whose code Ada runs too), Hopper, and both kinds of Blackwell. Machine code serves
# one major version, so there is PTX too: Hopper's for sm_110, and the newest for later cards.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 100-real 120)
endif()
enable_language(CUDA)
# CMake before 3.25.2 does not know how to ask nvcc for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
find_package(CUDAToolkit 12.9 REQUIRED)

set(hints ENV CUDNN_ROOT ENV CUDNN_HOME ENV NCCL_ROOT ENV NCCL_HOME
          ${CUDAToolkit_TARGET_DIR} ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_INCLUDE_DIRS})
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${hints} PATH_SUFFIXES include REQUIRED)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR
             HINTS ${hints} PATH_SUFFIXES lib lib64 REQUIRED)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${hints} PATH_SUFFIXES include REQUIRED)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
             HINTS ${hints} PATH_SUFFIXES lib lib64 REQUIRED)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
          HINTS ${PROJECT_SOURCE_DIR}/.deps/cudnn-frontend ${hints} PATH_SUFFIXES include)
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  message(FATAL_ERROR "cudnn_frontend.h was not found. Run scripts/setup, or set "
                      "CUDNN_FRONTEND_INCLUDE_DIR, or SHARDTUNE_CUDA=OFF for a CPU-only build")
endif()

# These two are compiled into the program. A toolkit comes from an installer, apt or wheels.
shardtune_licences(cudnn-frontend ${CUDNN_FRONTEND_INCLUDE_DIR}/../*.dist-info/licenses/*
                   ${CUDNN_FRONTEND_INCLUDE_DIR}/../LICENSE*)
cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
shardtune_licences(cuda-runtime ${toolkit}/EULA.txt /usr/share/doc/cuda-cudart-dev-*/copyright
                   ${toolkit}/*/nvidia_cuda_runtime-*.dist-info/licenses/*
                   ${toolkit}/../../nvidia_cuda_runtime-*.dist-info/licenses/*)

add_library(shardtune_cudnn INTERFACE IMPORTED)
target_include_directories(shardtune_cudnn INTERFACE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
target_link_libraries(shardtune_cudnn INTERFACE ${CUDNN_LIBRARY} CUDA::nvrtc)

add_library(shardtune_nccl INTERFACE IMPORTED)
target_include_directories(shardtune_nccl INTERFACE ${NCCL_INCLUDE_DIR})
target_link_libraries(shardtune_nccl INTERFACE ${NCCL_LIBRARY})

set(SHARDTUNE_WITH_CUDA ON)
