find_package(rapidcheck REQUIRED)
shardtune_tests(quant LINK shardtune_io rapidcheck)
