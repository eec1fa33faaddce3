# Jetson Xavier: JetPack 5.1, ROS 2 Humble, Python 3.8, TensorRT 8.5. Never yet built.
#   docker build --network host -f docker/xavier.Dockerfile -t hstr_ros .
FROM dustynv/ros:humble-desktop-pytorch-l4t-r35.4.1
SHELL ["/bin/bash", "-c"]

# --isolated passes over the image's own package index.
COPY docker/xavier.txt /tmp/
RUN python3 -m pip --isolated install --no-cache-dir -r /tmp/xavier.txt

# The v0.5.0 tag lacks TensorRT 10. Its setup.py needs the GPU, which a build has not got, and
# without its plug-ins it is plain Python.
RUN git clone https://github.com/NVIDIA-AI-IOT/torch2trt /opt/torch2trt-src \
 && git -C /opt/torch2trt-src checkout 4e820ae31b4e35d59685935223b05b2e11d47b03
ENV PYTHONPATH=/opt/torch2trt-src${PYTHONPATH:+:$PYTHONPATH}

COPY . /opt/hstr/src/hstr_ros
RUN cd /opt/hstr && . /opt/ros/humble/install/setup.bash && colcon build && rm -r build log

# Mount a folder here, so that engines outlast the container.
ENV XDG_CACHE_HOME=/data/cache
WORKDIR /data
STOPSIGNAL SIGINT
ENTRYPOINT ["/opt/hstr/src/hstr_ros/docker/entrypoint.sh"]
CMD ["ros2", "launch", "hstr_ros", "drone.launch.py"]
