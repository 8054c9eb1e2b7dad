include(GNUInstallDirs)

# shardtune_licences(NAME GLOB...)
# Installs the licence of a library that is installed with the program, or compiled into it. The
# globs are the places where it may lie.
function(shardtune_licences name)
  file(GLOB files ${ARGN})
  if(NOT files)
    install(CODE "message(WARNING \"${name}'s licence was not found; add it before you pass this on\")")
  elseif(SKBUILD)
    install(FILES ${files} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${name})
  else()
    install(FILES ${files} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses/${name})
  endif()
endfunction()

# Their code is all in headers, so no package that we depend on brings it.
shardtune_licences(nlohmann-json /usr/share/doc/nlohmann-json3-dev/copyright)
shardtune_licences(xxhash /usr/share/doc/libxxhash-dev/copyright)
