shardtune_tests(io LINK shardtune_io)
