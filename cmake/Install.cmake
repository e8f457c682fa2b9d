set(completion_folder bash-completion/completions)

if(SKBUILD)
  # The wheel keeps the command, the library and all that they load together inside the package.
  set(native isokern/native)
  set_target_properties(isokern isokern_cli PROPERTIES INSTALL_RPATH "$ORIGIN")
  set_target_properties(isokern_static PROPERTIES EXCLUDE_FROM_ALL ON)
  install(TARGETS isokern isokern_cli isokern_python DESTINATION ${native})
  install(FILES ${ISOKERN_OPENBLAS_FILES} DESTINATION ${native}/isokern.libs)
  install(FILES cli/completion/isokern DESTINATION ${SKBUILD_DATA_DIR}/share/${completion_folder})

  # Under their own names, so that a process with torch has one OpenMP and one pool of threads.
  foreach(library IN LISTS ISOKERN_LIBRARIES OpenMP_C_LIBRARIES)
    file(REAL_PATH ${library} real_file)
    if(NOT real_file MATCHES "lib(jansson|minizip|z|expat|utf8proc|gomp|omp)\\.(a$|so\\.[0-9]+)")
      continue()
    endif()
    set(name ${CMAKE_MATCH_1})
    if(NOT CMAKE_MATCH_2 STREQUAL "a")
      install(FILES ${real_file} DESTINATION ${native} RENAME ${CMAKE_MATCH_0})
    endif()
    file(GLOB notices /usr/share/doc/lib${name}[0-9]/copyright /usr/share/doc/${name}lib1g/copyright
                      /usr/share/licenses/${name}/* /usr/share/licenses/lib${name}/*
                      /usr/share/licenses/${name}lib/*)
    install(FILES ${notices} DESTINATION ${native}/licenses/${name})
  endforeach()
  file(GLOB notices ${openblas_folder}/../../scipy_openblas32-*.dist-info/licenses/*
                    ${openblas_folder}/../../scipy_openblas32-*.dist-info/LICENSE*)
  install(FILES ${notices} DESTINATION ${native}/licenses/openblas)
  return()
endif()

set_target_properties(isokern PROPERTIES SOVERSION 0)
file(RELATIVE_PATH library_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(isokern_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${library_from_command}")
install(TARGETS isokern_cli isokern_static)
install(TARGETS isokern EXPORT isokern)
install(DIRECTORY include/isokern TYPE INCLUDE)
install(FILES ${ISOKERN_OPENBLAS_FILES} DESTINATION ${CMAKE_INSTALL_LIBDIR}/isokern.libs)
install(FILES cli/completion/isokern DESTINATION ${CMAKE_INSTALL_DATADIR}/${completion_folder})

# Every path in these files is relative to the file, so an install can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/isokern)
configure_file(cmake/isokernConfig.cmake.in package/isokernConfig.cmake @ONLY)
write_basic_package_version_file(package/isokernConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT isokern NAMESPACE isokern:: FILE isokernShared.cmake DESTINATION ${package_folder})
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_folder})

file(RELATIVE_PATH headers_from_pc
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN ISOKERN_STATIC_NEEDS " " static_needs)
string(APPEND static_needs " -Wl,-rpath,\${libdir}/isokern.libs")
set(pc_libs "-L\${libdir} -lisokern\nLibs.private: ${static_needs}")
configure_file(cmake/isokern.pc.in isokern.pc @ONLY)
set(pc_libs "\${libdir}/libisokern.a ${static_needs}")
configure_file(cmake/isokern.pc.in isokern-static.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/isokern.pc ${PROJECT_BINARY_DIR}/isokern-static.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
