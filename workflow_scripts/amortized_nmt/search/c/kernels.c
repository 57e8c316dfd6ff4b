/* Kernels for a processor. hatch_build.py compiles them for AVX2 (LANES 8), and for AVX-512 (LANES 16) alone, with VNNI
   and with AMX. Python checks the shapes. A sentence's result never depends on the others in its call.
   Each part uses only those above it. */
#include "vectors.h"
#include "amx.h"
#include "layer.h"
#include "paired.h"
#include "products.h"
#include "sparse.h"
#include "stretches.h"
#include "linear.h"
#include "softmax.h"
#include "extensions.h"
#include "attention.h"
#include "sublayers.h"
#include "folded.h"
#include "mixed.h"
#include "dropout.h"
#include "attention_gradient.h"

const int panel_columns = PANEL, block_rows = BLOCK_ROWS, share_rows = SHARE_ROWS, lanes = LANES;
