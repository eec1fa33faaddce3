# Jetson Orin: JetPack 6.1 or 6.2, ROS 2 Humble, Python 3.10, TensorRT 10. Never yet built.
#   docker build --network host -f docker/orin.Dockerfile -t hstr_ros .
# The image has PyTorch, TensorRT and torch2trt.
FROM dustynv/torch2trt:r36.4.0
SHELL ["/bin/bash", "-c"]
ARG DEBIAN_FRONTEND=noninteractive

RUN curl -fsSL -o /usr/share/keyrings/ros.gpg https://raw.githubusercontent.com/ros/rosdistro/master/ros.key \
 && echo "deb [signed-by=/usr/share/keyrings/ros.gpg] http://packages.ros.org/ros2/ubuntu jammy main" \
    > /etc/apt/sources.list.d/ros2.list \
 && apt-get update \
 && apt-get install -y --no-install-recommends ros-humble-ros-base python3-colcon-common-extensions python3-rosdep \
 && rosdep init

# rosdep's pip would use the image's own package index, so orin.txt has those packages.
COPY package.xml /opt/hstr/src/hstr_ros/
RUN rosdep update --rosdistro humble \
 && rosdep install -y --rosdistro humble --from-paths /opt/hstr/src --ignore-src \
    --skip-keys "python3-rosbags-pip python3-simplejpeg-pip"

# --isolated passes over the image's own package index.
COPY docker/orin.txt /tmp/
RUN python3 -m pip --isolated install --no-cache-dir -r /tmp/orin.txt

COPY . /opt/hstr/src/hstr_ros
RUN cd /opt/hstr && . /opt/ros/humble/setup.bash && colcon build && rm -r build log

# Mount a folder here, so that engines outlast the container.
ENV XDG_CACHE_HOME=/data/cache
WORKDIR /data
STOPSIGNAL SIGINT
ENTRYPOINT ["/opt/hstr/src/hstr_ros/docker/entrypoint.sh"]
CMD ["ros2", "launch", "hstr_ros", "drone.launch.py"]
