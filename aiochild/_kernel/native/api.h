/* The types and functions that Python sees, by area. cffi parses these files in this order, so
 * they have no preprocessor lines. C sources include them through native.h.
 *
 * A function that returns an int gives -errno on failure.
 *
 * Records, steps, messages and requests are numbered. Each area has a range of its own for all
 * four, so that it can add one without touching another's file: 0x000 for plan.h and keeper.h,
 * 0x100 for limits.h, 0x200 for sandbox.h, 0x300 for the supervisor, 0x400 for the network,
 * 0x500 for server.h and 0x600 for session.h. A handed descriptor's role is minus such a number. */
#include "api/plan.h"

#include "api/host.h"

#include "api/family.h"

#include "api/keeper.h"

#include "api/limits.h"

#include "api/sandbox.h"

#include "api/supervisor.h"

#include "api/network.h"

#include "api/server.h"

#include "api/session.h"
