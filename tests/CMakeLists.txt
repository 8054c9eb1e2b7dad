find_package(GTest REQUIRED)
find_package(OpenSSL REQUIRED)

add_library(test_support STATIC support/files.cpp support/mock_hub.cpp support/process.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC shardtune_core GTest::gmock GTest::gtest OpenSSL::Crypto)
# Unoptimized tests build in half the time, and the work that they time is in the library.
target_compile_options(test_support PUBLIC -O0 ${SHARDTUNE_WARNINGS})
target_precompile_headers(test_support PRIVATE ${SHARDTUNE_COMMON_HEADERS} <gmock/gmock.h>)
set_source_files_properties(support/files.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDTUNE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# shardtune_tests(NAME [LINK libraries...])
# Builds the .cpp files of the current folder into build/NAME_tests.
function(shardtune_tests name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARG_LINK} test_support GTest::gtest_main)
  target_precompile_headers(${name}_tests REUSE_FROM test_support)
  set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

file(GLOB_RECURSE suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(REMOVE_ITEM suites ${CMAKE_CURRENT_LIST_FILE})
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
