#!/bin/sh
# Cross-builds for aarch64 on Debian 12, and runs the C++ tests and some Python tests under qemu.
# Its arguments are a Python that has pip, and the release of torch.
set -eu
python=$1
work=$PWD/build/aarch64
root=$work/root
packages=$work/torch-$2

mkdir -p "$work"
[ -x "$root/usr/bin/python3" ] ||
  mmdebstrap --variant=extract --arch=arm64 bookworm "$root" \
    --include=libabsl-dev,libgmock-dev,libpython3-dev,nlohmann-json3-dev,python3
# pip would choose torch's dependencies for this processor, so they are named.
[ -d "$packages" ] ||
  "$python" -m pip install --target "$packages" --no-deps --only-binary :all: \
    --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    "torch==$2" filelock fsspec jinja2 markupsafe 'mpmath<1.4' networkx numpy sympy \
    typing-extensions iniconfig packaging pluggy pygments pytest

# A program gets its script's name as its own, and so starts its children under qemu too.
emulate() {
  cat > "$work/$1" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="$packages:$packages-build/python\${PYTHONPATH:+:\$PYTHONPATH}"
exec qemu-aarch64 -L "$root" -0 "$work/$1" "$2" "\$@"
END
  chmod +x "$work/$1"
}
emulate python "$root/usr/bin/python3"
emulate tests "$packages-build/tests/fake_tensor_tests"

cmake -S . -B "$packages-build" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_SYSROOT="$root" \
  -DCMAKE_CXX_FLAGS="-isystem $root/usr/include/aarch64-linux-gnu" \
  -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;$root" \
  -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$packages/torch.libs" \
  -DPython_EXECUTABLE="$work/python" -DFAKE_TENSOR_TORCH_DIR="$packages/torch"
cmake --build "$packages-build" --target fake_tensor_tests _C
"$work/tests" --gtest_brief=1
"$work/python" -m pytest tests/python_stub/test_mode.py
