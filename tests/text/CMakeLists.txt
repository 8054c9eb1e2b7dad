shardtune_tests(text LINK shardtune_text)
