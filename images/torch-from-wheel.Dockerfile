# Written by reprobundle. The image holds an environment only: a bundle's files are copied in when it runs.
FROM ${base_image}
USER root
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/reprobundle/env/bin:$$PATH
COPY prepare.sh /opt/reprobundle/
RUN sh /opt/reprobundle/prepare.sh ${python} ${system_packages}
${settings}
# torch has a layer of its own, which bundles with other packages share.
RUN ${install_torch}
COPY install.py packages.json /opt/reprobundle/
RUN ["python3", "/opt/reprobundle/install.py"]
USER 65534:65534
