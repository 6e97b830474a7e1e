# py311-cu128-torch2.9.1-sm86
#
# Rendered by `imgbuild render`: change the matrix, not this file. imgbuild supplies the context,
# from the files named in lock.json and in the base's lock. No step has a network.

ARG BASE=debian:12-slim
# The environment is built and compressed once. Later builds name that image here.
ARG ENVIRONMENT=environment


FROM ${BASE} AS environment

# Providers start pods as root, whichever user the base ends on.
# hadolint ignore=DL3002
USER 0

# Compilers for Inductor and Triton, and tools for people. The folder holds exact, locked files.
# hadolint ignore=DL3008
RUN --network=none --mount=type=bind,source=debian,target=/debian \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /debian/*.deb \
    && rm -rf /var/log/apt /var/log/*.log /var/cache/ldconfig/aux-cache /etc/ssh/ssh_host_*

# Python, with its headers.
RUN --network=none --mount=type=bind,source=conda,target=/conda --mount=type=tmpfs,target=/root \
    tar -xjf /conda/micromamba.tar.bz2 -C /var/tmp bin/micromamba \
    && /var/tmp/bin/micromamba create --yes --quiet --offline --no-rc --always-copy \
        --root-prefix /root/mamba --prefix /opt/env --file /conda/explicit.txt \
    && rm -r /var/tmp/bin
ENV PATH=/opt/env/bin:$PATH

# pip installs itself and uv, straight from its wheel.
RUN --network=none --mount=type=bind,source=wheels/tools,target=/wheels \
    PYTHONPATH="$(echo /wheels/pip-*.whl)" python -m pip --isolated install --ignore-installed \
        --no-index --no-deps --no-cache-dir \
        --find-links /wheels --require-hashes -r /wheels/requirements.txt

# NVIDIA's libraries.
RUN --network=none --mount=type=bind,source=wheels/cuda,target=/wheels \
    uv pip install --system --no-config --no-index --no-deps --no-cache --compile-bytecode \
        --find-links /wheels --require-hashes -r /wheels/requirements.txt

# torch.
RUN --network=none --mount=type=bind,source=wheels/torch,target=/wheels \
    uv pip install --system --no-config --no-index --no-deps --no-cache --compile-bytecode \
        --find-links /wheels --require-hashes -r /wheels/requirements.txt

# The other packages.
RUN --network=none --mount=type=bind,source=wheels/packages,target=/wheels \
    uv pip install --system --no-config --no-index --no-deps --no-cache --compile-bytecode \
        --find-links /wheels --require-hashes -r /wheels/requirements.txt

# An SSH shell loses Docker's PATH, but always has this folder.
RUN --network=none ln -sf /opt/env/bin/* /usr/local/bin/


# Thrown away: only the wheel leaves it, for the store.
FROM ${ENVIRONMENT} AS forge
RUN --network=none --mount=type=bind,source=toolchain,target=/conda --mount=type=tmpfs,target=/root \
    tar -xjf /conda/micromamba.tar.bz2 -C /var/tmp bin/micromamba \
    && /var/tmp/bin/micromamba create --yes --quiet --offline --no-rc --always-copy \
        --root-prefix /root/mamba --prefix /toolchain --file /conda/explicit.txt \
    && rm -r /var/tmp/bin
# Each object is cached as it is finished, so a build that was killed, or a wider trim, goes on.
RUN --network=none --mount=type=bind,source=forge,target=/forge \
    --mount=type=bind,source=order,target=/order \
    --mount=type=cache,id=imgbuild-objects,target=/objects \
    uv pip install --quiet --no-config --no-index --no-deps --no-cache --target /needs /order/*.whl \
    && PATH=/needs/bin:$PATH PYTHONPATH=/forge:/needs python -m imgbuild_forge.wheel \
        --order /order/order.json --toolchain /toolchain --objects /objects --work /work --out /out \
    && rm -r /needs /work

FROM scratch AS wheel
COPY --from=forge /out/ /


# Thrown away. It is lent to the containers that warm and verify, and is in no image.
FROM ${ENVIRONMENT} AS null-device-build
RUN --network=none --mount=type=bind,source=forge,target=/forge \
    PYTHONPATH=/forge python -m imgbuild_forge.null_device.build /out

FROM scratch AS null-device
COPY --from=null-device-build /out/ /


FROM ${ENVIRONMENT} AS workloads

# What was compiled for this cell.
RUN --network=none --mount=type=bind,source=built,target=/built --mount=type=tmpfs,target=/tmp \
    uv pip install --system --no-config --no-index --no-deps --no-cache --compile-bytecode /built/*.whl

# The hook that points every Python process at the caches, the `imgbuild` command, and a `uv`
# that keeps a workload's own scripts in this environment.
COPY pod/ /opt/env/lib/python3.11/site-packages/
COPY --chmod=755 system/imgbuild /usr/local/bin/
COPY --chmod=755 system/uv /opt/imgbuild/bin/
ENV PATH=/opt/imgbuild/bin:$PATH
COPY system/profile.sh /etc/profile.d/imgbuild.sh
COPY system/sshd.conf /etc/ssh/sshd_config.d/imgbuild.conf
# For `ssh host command`, bash reads only bash.bashrc, and only its first lines.
RUN --network=none \
    python -S -m compileall -q /opt/env/lib/python3.11/site-packages/imgbuild_pod \
    && ln -sf /opt/imgbuild/bin/uv /usr/local/bin/ \
    && sed -i '1i . /etc/profile.d/imgbuild.sh' /etc/bash.bashrc \
    && install -d -m 755 /run/sshd \
    && install -d -m 777 /opt/imgbuild/cache /opt/workloads/nanochat

ADD workloads/nanochat.tar /opt/workloads/nanochat/
WORKDIR /opt/workloads/nanochat

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ARG INPUTS SOURCES FLASH_ATTN
LABEL imgbuild.cell="py311-cu128-torch2.9.1-sm86" imgbuild.arch="sm86" \
    imgbuild.python="3.11" imgbuild.torch="2.9.1" imgbuild.cuda="12.8" \
    imgbuild.flash-attn="${FLASH_ATTN}" imgbuild.sources="${SOURCES}" imgbuild.inputs="${INPUTS}"
EXPOSE 22
ENTRYPOINT ["/usr/local/bin/imgbuild", "start", "--"]
CMD []


FROM workloads AS unbaked
COPY manifest.json /opt/imgbuild/manifest.json


# What each run compiled when it was warmed in the `unbaked` image.
FROM workloads AS baked
ADD caches/nanochat-d12.tar /opt/imgbuild/cache/
ADD caches/nanochat-d20.tar /opt/imgbuild/cache/
COPY manifest.json /opt/imgbuild/manifest.json
