shardtune_tests(models LINK shardtune_train)
