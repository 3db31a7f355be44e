# ROS 2 Humble on JetPack 6.1 or 6.2: the nodes, mapping and labelling. From the checkout:
#   docker build -f docker/jetson.Dockerfile -t reflect_depth .
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
ENV ROS_DISTRO=humble LANG=C.UTF-8
ARG DEBIAN_FRONTEND=noninteractive

# JetPack's packages are held, so apt stops the build rather than replace or remove one.
# ros-base needs no OpenCV; cv_bridge and python3-opencv, which would bring Ubuntu's, are left out.
ADD --chmod=644 https://raw.githubusercontent.com/ros/rosdistro/master/ros.key /usr/share/keyrings/ros.gpg
RUN dpkg-query -W -f '${Package}\n' | grep -E 'cuda|cudnn|nvidia|libnv|tensorrt|opencv|vpi' \
      | xargs apt-mark hold \
    && echo "deb [signed-by=/usr/share/keyrings/ros.gpg] http://packages.ros.org/ros2/ubuntu jammy main" \
      > /etc/apt/sources.list.d/ros2.list \
    && apt-get update && apt-get install -y --no-install-recommends --no-remove \
      ros-humble-ros-base ros-humble-rviz2 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# pip writes only under /opt/reflect_depth, and takes TensorRT and OpenCV from JetPack.
COPY . /opt/source
RUN . "/opt/ros/$ROS_DISTRO/setup.bash" \
    && PIP_NO_CACHE_DIR=1 /opt/source/scripts/install.sh /opt/reflect_depth

ENTRYPOINT ["/opt/source/docker/entrypoint.sh"]
# The model goes into the image, so that a container needs no internet. Engines need the GPU.
RUN /opt/source/docker/entrypoint.sh reflect-depth export starter --inference.backend cpu
CMD ["reflect-depth", "doctor"]
