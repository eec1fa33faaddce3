cmake_minimum_required(VERSION 3.16)
project(hstr_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

# The ROS wheels that the tests use export include folders that exist only where they were built.
# Keep this after every find_package.
get_directory_property(imported IMPORTED_TARGETS)
foreach(target IN LISTS imported)
  get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
  if(folders MATCHES "/opt/python/cp")
    list(FILTER folders EXCLUDE REGEX "^/opt/python/cp")
    set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${folders}")
  endif()
endforeach()

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/FusionStatus.msg
  msg/Homography.msg
  DEPENDENCIES std_msgs
)
# CMake refuses to export NumPy's include folder from a virtual environment in the source tree.
set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")

# rosidl has made the Python package, so ament_python_install_package would clash. Add to it.
ament_get_python_install_dir(python_dir)
# CMake would keep rosidl's empty __init__.py if it were of the same second as ours.
install(CODE
  "file(REMOVE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${python_dir}/hstr_ros/__init__.py\")"
)
install(DIRECTORY hstr_ros DESTINATION ${python_dir}
  REGEX "/__pycache__$|/hstr_ros/models$" EXCLUDE
)
# In a checkout this folder is a link, which must be followed.
get_filename_component(models hstr_ros/models REALPATH)
install(DIRECTORY ${models}/ DESTINATION ${python_dir}/hstr_ros/models)
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)
install(
  PROGRAMS scripts/fusion_node scripts/hstr scripts/registration_node scripts/replay_node
    scripts/detection_node scripts/tracking_node
  DESTINATION lib/${PROJECT_NAME}
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
