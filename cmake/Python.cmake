# The Python extension. It uses the limited API of Python 3.10, so one file serves every later one.
if(SKBUILD)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_Development.Module_FOUND)
  message(STATUS "isokern: no headers of Python 3.10 or later (python3-dev), so no Python package")
  return()
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS python/binding/*.c)
add_library(isokern_python MODULE ${binding_sources})
target_compile_definitions(isokern_python PRIVATE Py_LIMITED_API=0x030A0000)
target_compile_options(isokern_python PRIVATE -Wno-unused-parameter -Wno-missing-field-initializers
                                              -Werror=implicit-function-declaration)
target_link_libraries(isokern_python PRIVATE isokern Python::Module)
set_target_properties(isokern_python PROPERTIES
  OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN")
