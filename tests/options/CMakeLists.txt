shardtune_tests(options LINK shardtune_options)
