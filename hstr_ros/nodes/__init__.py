"""The ROS 2 nodes. They convert, call and publish; nothing else in the package imports ROS."""
