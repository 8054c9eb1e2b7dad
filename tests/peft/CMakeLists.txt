add_test(NAME peft COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/peft_test.sh $<TARGET_FILE:shardtune>)
set_tests_properties(peft PROPERTIES SKIP_RETURN_CODE 77)
