# ROS 2 on x86 with an NVIDIA GPU: the nodes, labelling and training. From the checkout:
#   docker build -f docker/x86.Dockerfile -t reflect_depth .
# The wheels of Warp, TensorRT and torch bring CUDA 13. The host needs a driver from 580 on.
# For Lyrical, add `--build-arg ROS_DISTRO=lyrical`.
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base

# Open3D loads the four libraries.
RUN apt-get update && apt-get install -y --no-install-recommends \
      "ros-$ROS_DISTRO-rviz2" python3-venv libegl1 libgl1 libgomp1 libusb-1.0-0 \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/source
RUN . "/opt/ros/$ROS_DISTRO/setup.sh" \
    && PIP_NO_CACHE_DIR=1 /opt/source/scripts/install.sh /opt/reflect_depth tensorrt-cu13 \
      -r /opt/source/requirements/simulator.txt \
      -r /opt/source/requirements/training.txt \
      -r /opt/source/requirements/cluster.txt

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["/opt/source/docker/entrypoint.sh"]
# The model goes into the image, so that a container needs no internet. Engines need the GPU.
RUN /opt/source/docker/entrypoint.sh reflect-depth export starter --inference.backend cpu
CMD ["reflect-depth", "doctor"]
