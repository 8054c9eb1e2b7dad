shardtune_tests(plan LINK shardtune_runtime)
