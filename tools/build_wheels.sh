#!/usr/bin/env bash
# Builds a wheel in dist/torch-RELEASE/ for each of these releases of torch that pip can get:
#   tools/build_wheels.sh PYTHON 2.14 2.16
set -euo pipefail
python=$1
shift

built=0
for release in "$@"; do
  work=build/wheel-$release
  "$python" -m venv "$work/venv"
  if ! "$work/venv/bin/pip" install --quiet "torch==$release.*" scikit-build-core auditwheel patchelf; then
    echo "==> Skipping torch $release, which pip cannot install" >&2
    continue
  fi
  rm -rf "$work/plain" "dist/torch-$release"
  "$work/venv/bin/pip" wheel --no-build-isolation --no-deps --wheel-dir "$work/plain" .
  # libtorch comes with torch, and the wheel holds Abseil already.
  PATH=$PWD/$work/venv/bin:$PATH auditwheel repair --exclude 'libtorch*' --exclude 'libc10*' \
    --wheel-dir "dist/torch-$release" "$work"/plain/*.whl
  "$work/venv/bin/pip" install --quiet --force-reinstall --no-deps "dist/torch-$release"/*.whl
  "$work/venv/bin/python" -I -c 'import fake_tensor, torch
with fake_tensor.FakeTensorMode():
    assert torch.ones(2, device="cuda").sum().item() == 2'
  built=$((built + 1))
done
test "$built" -gt 0
