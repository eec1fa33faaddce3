<?xml version="1.0"?>
<package format="3">
  <name>foxglove_msgs</name>
  <version>3.0.0</version>
  <description>For the tests alone: CompressedVideo, of a package that has no wheel</description>
  <maintainer email="hstr_ros@example.org">hstr_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
