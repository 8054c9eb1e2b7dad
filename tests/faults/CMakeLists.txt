shardtune_tests(faults LINK shardtune_io)
add_dependencies(faults_tests shardtune)
