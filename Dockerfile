# fake_tensor on Linux, for macOS and Windows. It builds on x86-64 and on ARM.
#
#   docker build -t fake-tensor .
#   docker run --rm -v "$PWD:/project" fake-tensor fake-tensor --gpu H100 train.py

# What the build needs. The dev container is this stage.
FROM debian:12 AS tools
RUN apt-get update && apt-get install -y --no-install-recommends \
      ca-certificates ccache cmake g++ git libabsl-dev libbenchmark-dev libgmock-dev \
      libgtest-dev make ninja-build nlohmann-json3-dev python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

FROM tools
ARG TORCH=2.16
ENV PATH=/opt/venv/bin:$PATH
RUN python3 -m venv /opt/venv && pip install --no-cache-dir "torch==$TORCH.*" numpy pytest
COPY . /opt/fake_tensor
RUN pip install --no-cache-dir /opt/fake_tensor
WORKDIR /project
