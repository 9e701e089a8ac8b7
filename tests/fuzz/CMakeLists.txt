# libFuzzer programs, in the sanitized build with clang. ctest gives each a short run from a fixed
# seed; for a long one: build-sanitize/tests/fuzz/fuzz_http CORPUS-FOLDER tests/fuzz/seeds/http
if(NOT HUTCH_SANITIZE OR NOT CMAKE_C_COMPILER_ID STREQUAL Clang)
  return()
endif()

function(hutch_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(fuzz_${name} ${name}.c ${ARGN})
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_${name} PRIVATE base)
  file(GLOB seeds seeds/${name}/*)
  list(JOIN seeds "," seeds)
  add_test(NAME fuzz/${name}
           COMMAND fuzz_${name} -seed=1 -runs=100000 -max_len=512 -seed_inputs=${seeds})
endfunction()

hutch_fuzzer(http netns/address.c netns/http.c)
hutch_fuzzer(packets netns/address.c netns/packet.c netns/reach.c)
hutch_fuzzer(reference rootfs/reference.c)
target_link_libraries(fuzz_reference PRIVATE base_json)
hutch_fuzzer(dockerfile sandbox/build/dockerfile.c sandbox/build/ignore.c sandbox/build/words.c)
