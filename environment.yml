# Builds shardtune without root, from conda-forge alone:
#
#   conda env create --file environment.yml && conda activate shardtune && scripts/build
#
# CUDA comes from the site's toolkit or NVIDIA's wheels, as scripts/setup describes.
name: shardtune
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc_linux-64=13
  - gxx_linux-64=13
  - cmake>=3.22
  - ninja
  - pkg-config
  - python>=3.11
  - fmt
  - gmock
  - gtest
  - hdf5=*=nompi*
  - libboost-devel
  - libcurl
  - libiconv
  - libsndfile
  - libutf8proc
  - nlohmann_json
  - onednn=*=omp*
  - openmpi
  - openssl
  - pcre2
  - simdjson
  - soxr
  - rapidcheck
  - spdlog>=1.14
  - xxhash
  - yaml-cpp
  - zlib
