shardtune_layer(rewards COLD LINK shardtune_data)
