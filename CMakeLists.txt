cmake_minimum_required(VERSION 3.22)
if(SKBUILD)
  include(cmake/wheel/Setup.cmake)
endif()
project(shardtune VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "LoRA fine-tuning of quantized models, on one GPU or many nodes")

option(SHARDTUNE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SHARDTUNE_UNITY "Compile each folder as one file: a quick first build, slower rebuilds" ON)
option(SHARDTUNE_WERROR "Treat warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Layer.cmake)
include(cmake/Licences.cmake)
include(cmake/Cuda.cmake)

# A layer may include only those before it.
set(SHARDTUNE_LAYERS core quant backend graph ops parallel plan text io data models rewards
                     objectives runtime options setup infer export train cli)
foreach(layer ${SHARDTUNE_LAYERS})
  add_subdirectory(src/${layer})
endforeach()

if(SKBUILD)
  include(cmake/wheel/Install.cmake)
else()
  include(cmake/Library.cmake)
  include(cmake/Install.cmake)
endif()

if(SHARDTUNE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
