"""Reading and writing bags: MCAP, sqlite3 and ROS 1."""
