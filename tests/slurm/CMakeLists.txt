add_test(NAME slurm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/slurm_test.sh $<TARGET_FILE:shardtune>)
set_tests_properties(slurm PROPERTIES SKIP_RETURN_CODE 77)
