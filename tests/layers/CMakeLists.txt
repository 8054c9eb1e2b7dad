shardtune_tests(layers)
string(JOIN " " layers ${SHARDTUNE_LAYERS})
target_compile_definitions(layers_tests PRIVATE SHARDTUNE_LAYERS="${layers}")
