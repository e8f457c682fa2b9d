/* isokern: the whole public C API. */
#ifndef ISOKERN_ISOKERN_H
#define ISOKERN_ISOKERN_H

#include <isokern/attention.h>
#include <isokern/core.h>
#include <isokern/gp.h>
#include <isokern/gp_experiment.h>
#include <isokern/hmm.h>
#include <isokern/memory.h>
#include <isokern/mvn.h>
#include <isokern/quantum.h>
#include <isokern/random.h>
#include <isokern/ranks.h>
#include <isokern/schema.h>
#include <isokern/table.h>

#endif
