#include "enclu.h"

#include "edmm.h"
#include "host.h"
#include "keys.h"
#include "sgx.h"
#include "threads.h"
#include "transitions.h"

#define ENCLU_LENGTH 3

bool enclu(ucontext_t* context) {
    struct thread* thread = thread_inside();
    uint32_t leaf = REG(context, RAX);
    if (!thread)
        return leaf == EENTER ? eenter(context, REG(context, RIP) + ENCLU_LENGTH)
                              : leaf == ERESUME && eresume(context);
    bool done = false;
    switch (leaf) {
        case EEXIT: eexit(context, thread); return true;
        case EREPORT: done = ereport(context); break;
        case EGETKEY: done = egetkey(context); break;
        case EACCEPT: done = eaccept(context); break;
        case EMODPE: done = emodpe(context); break;
    }
    if (done)
        REG(context, RIP) += ENCLU_LENGTH;
    return done;
}
