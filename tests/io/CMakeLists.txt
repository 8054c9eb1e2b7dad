find_package(OpenSSL REQUIRED)
shardtune_tests(io LINK shardtune_io OpenSSL::Crypto)
