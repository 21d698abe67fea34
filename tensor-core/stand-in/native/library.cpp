// The stand-in is one translation unit, which builds fastest and lets the checks be inlined into their hooks.

#include "api/blas.hpp"
#include "api/context.hpp"
#include "api/memory.hpp"
#include "api/modules.hpp"
#include "api/nvrtc.hpp"
#include "machine/access.hpp"
#include "machine/warp.hpp"
