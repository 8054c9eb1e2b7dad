find_package(CURL REQUIRED)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED)

shardtune_layer(io COLD LINK shardtune_quant shardtune_text)
target_link_libraries(shardtune_io PRIVATE CURL::libcurl HDF5::HDF5 OpenSSL::Crypto)
