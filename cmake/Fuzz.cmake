# Fuzzers of the readers. As tests they run 20,000 seeded mutations.
set(reader_sources arguments columns dataset examples grid holdout layout messages records roles
                   separator source unseen)
list(TRANSFORM reader_sources REPLACE "(.+)" "cli/\\1.c")
add_executable(fuzz_table tests/fuzz/fuzz_table.c ${reader_sources})
add_executable(fuzz_model tests/fuzz/fuzz_model.c)
file(GLOB qasm_sources CONFIGURE_DEPENDS cli/qasm_*.c)
add_executable(fuzz_qasm tests/fuzz/fuzz_qasm.c ${qasm_sources})
foreach(name fuzz_table fuzz_model fuzz_qasm)
  target_sources(${name} PRIVATE tests/fuzz/driver.c)
  target_include_directories(${name} PRIVATE cli src)
  target_link_libraries(${name} PRIVATE isokern jansson m)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
