add_test(NAME python COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/python_test.sh $<TARGET_FILE:shardtune>)
