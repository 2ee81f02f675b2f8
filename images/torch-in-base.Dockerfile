# Written by reprobundle, for a torch that was built from source: the base image's own Python and torch are used.
FROM ${base_image}
USER root
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN ["python3", "-m", "pip", "show", "torch"]
${settings}
COPY install.py packages.json /opt/reprobundle/
RUN ["python3", "/opt/reprobundle/install.py"]
USER 65534:65534
