shardtune_layer(export COLD LINK shardtune_setup)
