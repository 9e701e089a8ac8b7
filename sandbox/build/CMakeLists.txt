file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(hutch-build ${sources})
target_link_libraries(hutch-build PRIVATE sandbox image)
hutch_program(hutch-build libexec/hutch)
