shardtune_tests(rewards LINK shardtune_rewards)
