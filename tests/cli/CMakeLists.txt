shardtune_tests(cli LINK shardtune_io shardtune_backend)
add_dependencies(cli_tests shardtune)
