# `cmake --install`, and the Debian package that `cpack` makes of it.
include(CMakePackageConfigHelpers)

# Libraries from conda, a module or a wheel lie where the loader would not look.
set(library_folders "")
if(SHARDTUNE_WITH_CUDA)
  foreach(library ${CUDA_cublasLt_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
    cmake_path(GET library PARENT_PATH folder)
    list(APPEND library_folders ${folder})
  endforeach()
  list(REMOVE_DUPLICATES library_folders)
  list(REMOVE_ITEM library_folders ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
endif()
set_target_properties(shardtune shardtune_library PROPERTIES
  INSTALL_RPATH "${library_folders}" INSTALL_RPATH_USE_LINK_PATH ON)
# So do those that are installed with the program.
file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/shardtune)
set_property(TARGET shardtune APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${from_program}")

set(data_folder ${CMAKE_INSTALL_DATADIR}/shardtune)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/shardtune)
install(TARGETS shardtune)
install(TARGETS shardtune_library EXPORT shardtune)
install(DIRECTORY include/ TYPE INCLUDE)
install(DIRECTORY configs examples launch DESTINATION ${data_folder} USE_SOURCE_PERMISSIONS)
install(DIRECTORY docs TYPE DOC)
install(FILES LICENSE README.md TYPE DOC OPTIONAL)

install(EXPORT shardtune NAMESPACE shardtune:: FILE shardtune-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(shardtune-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardtune-config-version.cmake DESTINATION ${package_folder})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The shardtune project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "It trains adapters for Hugging Face models, alone or under mpirun or Slurm.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${library_folders})
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, openmpi-bin")
include(CPack)
