find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(hutch ${sources})
target_link_libraries(hutch PRIVATE sandbox Threads::Threads)
hutch_program(hutch bin)

add_subdirectory(verify)
