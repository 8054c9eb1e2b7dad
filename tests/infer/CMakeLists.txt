shardtune_tests(infer LINK shardtune_infer)
