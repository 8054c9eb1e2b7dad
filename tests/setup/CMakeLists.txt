shardtune_tests(setup LINK shardtune_setup)
