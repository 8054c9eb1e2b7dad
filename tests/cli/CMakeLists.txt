shardtune_tests(cli LINK shardtune_io)
add_dependencies(cli_tests shardtune)
