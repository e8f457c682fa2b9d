if(SKBUILD)
  # The wheel keeps the command, the library, Jansson and OpenBLAS together inside the package.
  set_target_properties(isokern isokern_cli PROPERTIES INSTALL_RPATH "$ORIGIN")
  file(REAL_PATH ${JANSSON_LIBRARY} jansson_file)
  if(jansson_file MATCHES "libjansson\\.so\\.[0-9]+")
    install(FILES ${jansson_file} DESTINATION isokern/native RENAME ${CMAKE_MATCH_0})
  endif()
  install(TARGETS isokern isokern_cli DESTINATION isokern/native)
  install(FILES ${ISOKERN_OPENBLAS_FILES} DESTINATION isokern/native/isokern.libs)
  return()
endif()

set_target_properties(isokern PROPERTIES SOVERSION 0)
file(RELATIVE_PATH library_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(isokern_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${library_from_command}")
install(TARGETS isokern_cli)
install(TARGETS isokern EXPORT isokern)
install(DIRECTORY include/isokern TYPE INCLUDE)
install(FILES ${ISOKERN_OPENBLAS_FILES} DESTINATION ${CMAKE_INSTALL_LIBDIR}/isokern.libs)
install(EXPORT isokern NAMESPACE isokern:: FILE isokernConfig.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/isokern)

file(RELATIVE_PATH headers_from_pc
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/isokern.pc.in isokern.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/isokern.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
