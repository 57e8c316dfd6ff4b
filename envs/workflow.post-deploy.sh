#!/bin/sh
# The steps of `make setup`. Set TORCH to choose another build of torch, as there.
set -eu
python="$CONDA_PREFIX/bin/python"
"$python" -m pip install --quiet --disable-pip-version-check 'uv<0.14' ${TORCH:-torch==2.13.0}
"$python" -m uv pip install --python "$python" --no-deps --requirements "$AMORTIZED_NMT_REQUIREMENTS"
