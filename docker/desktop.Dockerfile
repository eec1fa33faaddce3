# An x86 desktop: ROS 2 Jazzy, Python 3.12, TensorRT 10. It runs without a GPU too. Never yet built.
#   docker build -f docker/desktop.Dockerfile -t hstr_ros .
FROM ros:jazzy-ros-base
SHELL ["/bin/bash", "-c"]
ARG DEBIAN_FRONTEND=noninteractive
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV PIP_BREAK_SYSTEM_PACKAGES=1

COPY package.xml /opt/hstr/src/hstr_ros/
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3-pip \
 && rosdep update --rosdistro jazzy \
 && rosdep install -y --rosdistro jazzy --from-paths /opt/hstr/src --ignore-src

COPY docker/desktop.txt /tmp/
RUN python3 -m pip install --no-cache-dir -r /tmp/desktop.txt

# The v0.5.0 tag lacks TensorRT 10. Its setup.py needs the GPU, which a build has not got, and
# without its plug-ins it is plain Python.
RUN git clone https://github.com/NVIDIA-AI-IOT/torch2trt /opt/torch2trt-src \
 && git -C /opt/torch2trt-src checkout 4e820ae31b4e35d59685935223b05b2e11d47b03
ENV PYTHONPATH=/opt/torch2trt-src${PYTHONPATH:+:$PYTHONPATH}

COPY . /opt/hstr/src/hstr_ros
RUN cd /opt/hstr && . /opt/ros/jazzy/setup.bash && colcon build && rm -r build log

# Mount a folder here, so that engines outlast the container.
ENV XDG_CACHE_HOME=/data/cache
WORKDIR /data
STOPSIGNAL SIGINT
ENTRYPOINT ["/opt/hstr/src/hstr_ros/docker/entrypoint.sh"]
CMD ["ros2", "launch", "hstr_ros", "drone.launch.py"]
