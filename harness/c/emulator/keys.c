#include "keys.h"

#include "crypto.h"
#include "host.h"
#include "pages.h"
#include "sgx.h"

struct key_dependencies {
    uint16_t keyname, keypolicy, isvprodid, isvsvn;
    uint32_t miscselect, miscmask;
    struct attributes attributes, attributemask;
    uint8_t mrenclave[32], mrsigner[32], keyid[32];
};

static void derive(const struct key_dependencies* dependencies, uint8_t key[16]) {
    struct sha256 hash;
    uint8_t digest[32];
    sha256_start(&hash);
    sha256_add(&hash, dependencies, sizeof(*dependencies));
    sha256_finish(&hash, digest);
    memcpy(key, digest, 16);
}

static void report_key(const struct targetinfo* target, const uint8_t keyid[32], uint8_t key[16]) {
    struct key_dependencies dependencies = {
        .keyname = REPORT_KEY, .miscselect = target->miscselect, .attributes = target->attributes};
    memcpy(dependencies.mrenclave, target->measurement, 32);
    memcpy(dependencies.keyid, keyid, 32);
    derive(&dependencies, key);
}

static void seal_key(const struct keyrequest* request, uint8_t key[16]) {
    struct attributes mask = request->attributemask;
    struct key_dependencies dependencies = {
        .keyname = SEAL_KEY,
        .keypolicy = request->keypolicy,
        .isvprodid = enclave.isvprodid,
        .isvsvn = request->isvsvn,
        .miscselect = enclave.miscselect & request->miscmask,
        .miscmask = request->miscmask,
        .attributes = {enclave.attributes.flags & (mask.flags | ATTRIBUTE_INIT | ATTRIBUTE_DEBUG),
                       enclave.attributes.xfrm & mask.xfrm},
        .attributemask = mask,
    };
    if (request->keypolicy & KEYPOLICY_MRENCLAVE)
        memcpy(dependencies.mrenclave, enclave.mrenclave, 32);
    if (request->keypolicy & KEYPOLICY_MRSIGNER)
        memcpy(dependencies.mrsigner, enclave.mrsigner, 32);
    memcpy(dependencies.keyid, request->keyid, 32);
    derive(&dependencies, key);
}

bool ereport(ucontext_t* context) {
    if (!in_enclave(REG(context, RBX), sizeof(struct targetinfo)) ||
        !in_enclave(REG(context, RCX), 64) || !in_enclave(REG(context, RDX), sizeof(struct report)))
        return false;
    struct report report = {.miscselect = enclave.miscselect,
                            .attributes = enclave.attributes,
                            .isvprodid = enclave.isvprodid,
                            .isvsvn = enclave.isvsvn};
    memcpy(report.mrenclave, enclave.mrenclave, 32);
    memcpy(report.mrsigner, enclave.mrsigner, 32);
    memcpy(report.reportdata, (const void*)REG(context, RCX), 64);
    uint8_t key[16];
    report_key((const void*)REG(context, RBX), report.keyid, key);
    aes_cmac(key, &report, offsetof(struct report, keyid) / 16, report.mac);
    memcpy((void*)REG(context, RDX), &report, sizeof(report));
    return true;
}

bool egetkey(ucontext_t* context) {
    const struct keyrequest* request = (const void*)REG(context, RBX);
    uint8_t* key = (uint8_t*)REG(context, RCX);
    if (!in_enclave((uint64_t)request, sizeof(*request)) || !in_enclave((uint64_t)key, 16))
        return false;
    REG(context, RAX) = 0;
    if (request->keyname == REPORT_KEY) {
        struct targetinfo self = {.attributes = enclave.attributes,
                                  .miscselect = enclave.miscselect};
        memcpy(self.measurement, enclave.mrenclave, 32);
        report_key(&self, request->keyid, key);
    } else if (request->keyname != SEAL_KEY) {
        REG(context, RAX) = SGX_INVALID_KEYNAME;
    } else if (request->isvsvn > enclave.isvsvn) {
        REG(context, RAX) = SGX_INVALID_ISVSVN;
    } else {
        seal_key(request, key);
    }
    return true;
}
