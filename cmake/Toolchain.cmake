# Compiler settings shared by every target.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # The enclosing project keeps its own choice, but nobody wants unoptimized kernels.
  add_compile_options(-O2)
endif()
# Hot loops ask for -O3 themselves; elsewhere it only costs build time.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Only the CPU's kernels need these, but a precompiled header serves one set of flags. The last two
# let loops with roots and comparisons become vector code, and change no result.
find_package(OpenMP REQUIRED COMPONENTS CXX)
foreach(flag -fPIC ${OpenMP_CXX_FLAGS} -fno-math-errno -fno-trapping-math)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:${flag}>)
endforeach()

find_program(SHARDTUNE_CCACHE ccache)
if(SHARDTUNE_CCACHE AND PROJECT_IS_TOP_LEVEL)
  # Relative paths let different checkouts share one cache, and the rest suits precompiled headers.
  set(launcher env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_SLOPPINESS=pch_defines,time_macros
               CCACHE_DEPEND=1 CCACHE_INODECACHE=1 ${SHARDTUNE_CCACHE})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold SHARDTUNE_HAS_MOLD)
if(SHARDTUNE_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# Designated initializers leave fields at their defaults on purpose.
set(SHARDTUNE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)
if(SHARDTUNE_WERROR)
  list(APPEND SHARDTUNE_WARNINGS -Werror)
endif()
