/* SGX's data structures are named as in Intel's manual (volume 3D) and Linux's <asm/sgx.h>. */
#pragma once

#include <linux/ioctl.h>
#include <stdint.h>

#define PAGE 4096UL

enum enclu_leaf { EREPORT, EGETKEY, EENTER, ERESUME, EEXIT, EACCEPT, EMODPE };
enum page_type { PT_TCS = 1, PT_REG = 2, PT_TRIM = 4 };
enum vector { VECTOR_UD = 6, VECTOR_GP = 13, VECTOR_PF = 14 };
enum key_name { REPORT_KEY = 3, SEAL_KEY = 4 };
enum key_policy { KEYPOLICY_MRENCLAVE = 1, KEYPOLICY_MRSIGNER = 2 };
enum sgx_status {
    SGX_PAGE_ATTRIBUTES_MISMATCH = 19,
    SGX_INVALID_ISVSVN = 64,
    SGX_INVALID_KEYNAME = 256,
};

#define SECINFO_RWX 7UL
#define SECINFO_PENDING 8UL
#define SECINFO_TYPE(flags) (((flags) >> 8) & 0xff)
#define ATTRIBUTE_INIT 1UL
#define ATTRIBUTE_DEBUG 2UL
#define MISC_EXINFO 1U
#define EXITINFO_HARDWARE_EXCEPTION (1U << 31 | 3U << 8)

struct attributes {
    uint64_t flags, xfrm;
};

struct secs {
    uint64_t size, baseaddr;
    uint32_t ssaframesize, miscselect;
    uint8_t reserved1[24];
    struct attributes attributes;
    uint8_t mrenclave[32], reserved2[32], mrsigner[32], reserved3[96];
    uint16_t isvprodid, isvsvn;
};

struct tcs {
    uint64_t state, flags, ossa;
    uint32_t cssa, nssa;
    uint64_t oentry, aep, ofsbase, ogsbase;
};

/* This ends an SSA frame. `regs` is RAX to R15 in encoding order, then RFLAGS and RIP. */
struct gprsgx {
    uint64_t regs[18];
    uint64_t ursp, urbp;
    uint32_t exitinfo, reserved;
    uint64_t fsbase, gsbase;
};

/* This sits just below GPRSGX when MISCSELECT.EXINFO is set. */
struct exinfo {
    uint64_t maddr;
    uint32_t errcd, reserved;
};

#define RSA_BYTES 384
struct sigstruct {
    uint8_t header[128];
    uint8_t modulus[RSA_BYTES];
    uint32_t exponent;
    uint8_t signature[RSA_BYTES];
    uint32_t miscselect, miscmask; /* The signed body runs from here to isvsvn. */
    uint8_t reserved1[20];
    struct attributes attributes, attributemask;
    uint8_t enclavehash[32], reserved2[32];
    uint16_t isvprodid, isvsvn;
    uint8_t reserved3[12];
    uint8_t q1[RSA_BYTES], q2[RSA_BYTES];
};

struct report {
    uint8_t cpusvn[16];
    uint32_t miscselect;
    uint8_t reserved1[28];
    struct attributes attributes;
    uint8_t mrenclave[32], reserved2[32], mrsigner[32], reserved3[96];
    uint16_t isvprodid, isvsvn;
    uint8_t reserved4[60], reportdata[64];
    uint8_t keyid[32], mac[16];
};

struct targetinfo {
    uint8_t measurement[32];
    struct attributes attributes;
    uint32_t reserved, miscselect;
};

struct keyrequest {
    uint16_t keyname, keypolicy, isvsvn, reserved;
    uint8_t cpusvn[16];
    struct attributes attributemask;
    uint8_t keyid[32];
    uint32_t miscmask;
};

_Static_assert(sizeof(struct gprsgx) == 184, "GPRSGX layout");
_Static_assert(sizeof(struct sigstruct) == 1808, "SIGSTRUCT layout");
_Static_assert(sizeof(struct report) == 432, "REPORT layout");

/* We repeat the driver's interface because headers before Linux 6.0 lack the EDMM calls. */
#define SGX_MAGIC 0xA4
#define SGX_PAGE_MEASURE 1

struct sgx_enclave_create { uint64_t src; };
struct sgx_enclave_add_pages { uint64_t src, offset, length, secinfo, flags, count; };
struct sgx_enclave_init { uint64_t sigstruct; };
struct sgx_enclave_restrict_permissions { uint64_t offset, length, permissions, result, count; };
struct sgx_enclave_modify_types { uint64_t offset, length, page_type, result, count; };
struct sgx_enclave_remove_pages { uint64_t offset, length, count; };

#define SGX_IOC_ENCLAVE_CREATE _IOW(SGX_MAGIC, 0, struct sgx_enclave_create)
#define SGX_IOC_ENCLAVE_ADD_PAGES _IOWR(SGX_MAGIC, 1, struct sgx_enclave_add_pages)
#define SGX_IOC_ENCLAVE_INIT _IOW(SGX_MAGIC, 2, struct sgx_enclave_init)
#define SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS \
    _IOWR(SGX_MAGIC, 5, struct sgx_enclave_restrict_permissions)
#define SGX_IOC_ENCLAVE_MODIFY_TYPES _IOWR(SGX_MAGIC, 6, struct sgx_enclave_modify_types)
#define SGX_IOC_ENCLAVE_REMOVE_PAGES _IOWR(SGX_MAGIC, 7, struct sgx_enclave_remove_pages)
