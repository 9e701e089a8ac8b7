foreach(file apparmor seccomp.json)
  hutch_data_file(${file} share/hutch/deploy)
endforeach()
