# Static in every build, and so without the sanitizers: it must run in any image.
add_executable(hutch-launch main.c)
set_target_properties(hutch-launch PROPERTIES HUTCH_STATIC ON)
target_compile_options(hutch-launch PRIVATE -fno-sanitize=all)
target_link_options(hutch-launch PRIVATE -fno-sanitize=all)
hutch_program(hutch-launch libexec/hutch)
