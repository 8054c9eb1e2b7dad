shardtune_tests(train LINK shardtune_train)
