add_library(cgroup STATIC
  accounting.c cpus.c disk.c disk_usage.c disk_writers.c door.c fields.c freezer.c groups.c
  hierarchy.c memory_usage.c mountinfo.c remove.c resources.c scope.c signal_pause.c watchdog.c)
target_link_libraries(cgroup PUBLIC base)
