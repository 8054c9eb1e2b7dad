# What a wheel holds beside the module. The prefix is the package's folder in site-packages.

set(library_path $ORIGIN/../lib/shardtune)
if(SHARDTUNE_WITH_CUDA)
  include(${CMAKE_CURRENT_LIST_DIR}/Placeholders.cmake)
  shardtune_placeholder(cublasLt ${CUDA_cublasLt_LIBRARY} ${CUDAToolkit_VERSION_MAJOR})
  shardtune_placeholder(cudnn ${CUDNN_LIBRARY} 9)
  shardtune_placeholder(nccl ${NCCL_LIBRARY} 2)
  # A build for this machine uses its toolkit; auditwheel drops these absolute folders. What was
  # fetched into the checkout does not count, since pip deletes its clone.
  foreach(library ${CUDA_cublasLt_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
    cmake_path(GET library PARENT_PATH folder)
    cmake_path(IS_PREFIX PROJECT_SOURCE_DIR ${folder} is_fetched)
    if(NOT is_fetched)
      list(APPEND library_path ${folder})
    endif()
  endforeach()
  list(APPEND library_path $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/cudnn/lib
                           $ORIGIN/../../nvidia/nccl/lib $ORIGIN/../lib/placeholders)
endif()
set_target_properties(shardtune PROPERTIES
  INSTALL_RPATH "${library_path}" INSTALL_RPATH_USE_LINK_PATH ON)
# NVRTC is linked but never called, so it needs no placeholder. The old kind of path wins over
# LD_LIBRARY_PATH, as it does once auditwheel has rewritten it.
target_link_options(shardtune PRIVATE LINKER:--as-needed LINKER:--disable-new-dtags)

install(TARGETS shardtune)
include(${CMAKE_CURRENT_LIST_DIR}/Mpi.cmake)
install(DIRECTORY configs examples launch DESTINATION ${SKBUILD_DATA_DIR}/share/shardtune
        USE_SOURCE_PERMISSIONS)
