shardtune_tests(api LINK shardtune::shardtune)
