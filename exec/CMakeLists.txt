add_subdirectory(files)

find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(exec STATIC ${sources})
target_link_libraries(exec PUBLIC base exec_files Threads::Threads)

add_library(exec_init STATIC init/probe.c init/serve.c init/spawn.c init/user.c)
target_link_libraries(exec_init PUBLIC exec_files cgroup policies_enter base)
