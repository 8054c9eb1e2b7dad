add_library(local_locks MODULE local_locks/flock.cpp)
set_target_properties(local_locks PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

shardtune_tests(faults LINK shardtune_runtime)
add_dependencies(faults_tests shardtune local_locks)
