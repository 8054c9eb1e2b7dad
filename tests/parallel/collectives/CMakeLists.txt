# Every rank runs these cases together, so the program has a main of its own.
add_executable(collectives_tests collectives_test.cpp)
target_link_libraries(collectives_tests PRIVATE shardtune_runtime test_support)
set_target_properties(collectives_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME collectives COMMAND collectives_tests --launch)
