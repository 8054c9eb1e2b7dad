# Most files spend longer on these headers than on their own code, so they are compiled once.
set(SHARDTUNE_COMMON_HEADERS <algorithm> <array> <chrono> <cmath> <filesystem> <fmt/format.h>
    <functional> <map> <memory> <mutex> <numeric> <optional> <set> <span> <string> <unordered_map>
    <variant> <vector>)
find_package(fmt REQUIRED)
file(CONFIGURE OUTPUT common_headers.cpp CONTENT "")
add_library(shardtune_headers OBJECT ${PROJECT_BINARY_DIR}/common_headers.cpp)
target_link_libraries(shardtune_headers PRIVATE fmt::fmt)
target_precompile_headers(shardtune_headers PRIVATE ${SHARDTUNE_COMMON_HEADERS})

# shardtune_compile_settings(TARGET [COLD])
# COLD code has no loop that a run's speed depends on, so it is optimized less and builds sooner.
function(shardtune_compile_settings target)
  target_precompile_headers(${target} REUSE_FROM shardtune_headers)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:${SHARDTUNE_WARNINGS}>)
  if(COLD IN_LIST ARGN)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  # Neighbours instantiate the same templates, so a folder's files are compiled as one.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SHARDTUNE_UNITY} UNITY_BUILD_MODE GROUP)
  # This warning takes a source file that is included for a header.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "${group}")
  endforeach()
endfunction()

# shardtune_layer(NAME [COLD] [LINK libraries...] [EXCLUDE regex])
# Builds every .cpp file under the current folder into the library shardtune_NAME.
function(shardtune_layer name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "LINK" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${ARG_EXCLUDE}")
  endif()
  add_library(shardtune_${name} STATIC ${sources})
  target_include_directories(shardtune_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_link_libraries(shardtune_${name} PUBLIC ${ARG_LINK})
  shardtune_compile_settings(shardtune_${name} ${ARG_UNPARSED_ARGUMENTS})
endfunction()
