shardtune_tests(core LINK shardtune_core)
