shardtune_tests(metrics LINK shardtune_train)
