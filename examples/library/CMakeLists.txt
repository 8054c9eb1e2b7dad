# A project that trains through the library: an installed one, or else one built from SHARDTUNE_GIT.
cmake_minimum_required(VERSION 3.22)
project(fine_tune LANGUAGES CXX)

if(SHARDTUNE_GIT)
  include(FetchContent)
  FetchContent_Declare(shardtune GIT_REPOSITORY ${SHARDTUNE_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(shardtune)
else()
  find_package(shardtune 0.1 REQUIRED)
endif()

add_executable(fine_tune main.cpp)
target_link_libraries(fine_tune PRIVATE shardtune::shardtune)
