shardtune_tests(faults LINK shardtune_runtime)
add_dependencies(faults_tests shardtune)
