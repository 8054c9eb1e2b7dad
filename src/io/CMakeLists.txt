find_package(CURL REQUIRED)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

shardtune_layer(io COLD LINK shardtune_quant)
target_link_libraries(shardtune_io PRIVATE CURL::libcurl HDF5::HDF5 OpenSSL::Crypto
                                           nlohmann_json::nlohmann_json PkgConfig::PCRE2)
