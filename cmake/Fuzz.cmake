# Fuzzers of the readers. As tests they run 20,000 seeded mutations, or 5,000 of a workbook.
file(GLOB reader_sources CONFIGURE_DEPENDS cli/gp/data/*.c)
list(APPEND reader_sources cli/arguments.c cli/messages.c cli/table_file.c)
add_executable(fuzz_table tests/fuzz/fuzz_table.c ${reader_sources})
add_executable(fuzz_workbook tests/fuzz/fuzz_workbook.c)
add_executable(fuzz_model tests/fuzz/fuzz_model.c)
add_executable(fuzz_qasm tests/fuzz/fuzz_qasm.c)
foreach(name fuzz_table fuzz_workbook fuzz_model fuzz_qasm)
  target_sources(${name} PRIVATE tests/fuzz/driver.c)
  target_include_directories(${name} PRIVATE cli src)
  target_link_libraries(${name} PRIVATE isokern jansson z utf8proc m)
  add_test(NAME ${name} COMMAND ${name} $<$<STREQUAL:${name},fuzz_workbook>:5000>
           COMMAND_EXPAND_LISTS)
endforeach()
