shardtune_tests(report LINK shardtune_train)
