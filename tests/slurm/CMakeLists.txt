set(folder ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME slurm COMMAND ${folder}/slurm_test.sh $<TARGET_FILE:shardtune>)
add_test(NAME slurm_preemption COMMAND ${folder}/preemption_test.sh $<TARGET_FILE:shardtune>)
add_test(NAME slurm_preemption_openmpi5 COMMAND ${folder}/preemption_test.sh
         $<TARGET_FILE:shardtune> ${PROJECT_SOURCE_DIR}/.deps/openmpi5)
set_tests_properties(slurm slurm_preemption slurm_preemption_openmpi5 PROPERTIES
  SKIP_RETURN_CODE 77 RESOURCE_LOCK slurm)
