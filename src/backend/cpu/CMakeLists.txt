# oneDNN's own CMake package insists on OpenCL's headers, which the CPU path does not need.
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

target_include_directories(shardtune_backend SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(shardtune_backend PRIVATE ${DNNL_LIBRARY} ${OpenMP_CXX_LIBRARIES})

# These let loops with roots and comparisons become vector code. They change no result.
file(GLOB kernels CONFIGURE_DEPENDS *.cpp)
set_source_files_properties(${kernels} TARGET_DIRECTORY shardtune_backend PROPERTIES
  COMPILE_FLAGS "${OpenMP_CXX_FLAGS} -fno-math-errno -fno-trapping-math")
