#include "sigstruct.h"

#include "crypto.h"
#include "host.h"
#include "sgx.h"

#define LIMBS (RSA_BYTES / 4)

static void multiply(const void* left, const void* right, uint32_t product[2 * LIMBS]) {
    uint32_t a[LIMBS], b[LIMBS];
    memcpy(a, left, RSA_BYTES);
    memcpy(b, right, RSA_BYTES);
    memset(product, 0, 2 * RSA_BYTES);
    for (int i = 0; i < LIMBS; i++) {
        uint64_t carry = 0;
        for (int j = 0; j < LIMBS; j++) {
            carry += product[i + j] + (uint64_t)a[i] * b[j];
            product[i + j] = carry;
            carry >>= 32;
        }
        product[i + LIMBS] = carry;
    }
}

/* value = value * signature mod modulus. The signer supplies the quotient, so nothing divides. */
static bool multiply_mod(uint32_t value[LIMBS], const struct sigstruct* s, const void* quotient) {
    uint32_t product[2 * LIMBS], multiple[2 * LIMBS];
    multiply(value, s->signature, product);
    multiply(quotient, s->modulus, multiple);
    int64_t carry = 0;
    for (int i = 0; i < 2 * LIMBS; i++) {
        carry += (int64_t)product[i] - multiple[i];
        if (i < LIMBS)
            value[i] = carry;
        else if ((uint32_t)carry)
            return false;
        carry >>= 32;
    }
    return carry == 0;
}

/* The signature is RSA-3072 with exponent 3 and PKCS#1 v1.5 padding, stored little-endian. */
static bool signature_holds(const struct sigstruct* s) {
    static const uint8_t SHA256_PREFIX[] = {0x00, 0x30, 0x31, 0x30, 0x0d, 0x06, 0x09,
                                            0x60, 0x86, 0x48, 0x01, 0x65, 0x03, 0x04,
                                            0x02, 0x01, 0x05, 0x00, 0x04, 0x20};
    uint8_t expected[RSA_BYTES];
    memset(expected, 0xff, RSA_BYTES);
    expected[0] = 0, expected[1] = 1;
    memcpy(expected + RSA_BYTES - 32 - sizeof(SHA256_PREFIX), SHA256_PREFIX, sizeof(SHA256_PREFIX));
    struct sha256 hash;
    sha256_start(&hash);
    sha256_add(&hash, s->header, sizeof(s->header));
    sha256_add(&hash, (const uint8_t*)s + offsetof(struct sigstruct, miscselect), 128);
    sha256_finish(&hash, expected + RSA_BYTES - 32);

    uint32_t cube[LIMBS];
    memcpy(cube, s->signature, RSA_BYTES);
    if (s->exponent != 3 || !multiply_mod(cube, s, s->q1) || !multiply_mod(cube, s, s->q2))
        return false;
    for (int i = 0; i < RSA_BYTES; i++)
        if (((uint8_t*)cube)[i] != expected[RSA_BYTES - 1 - i])
            return false;
    return true;
}

const char* sigstruct_problem(const struct sigstruct* s, const struct secs* secs) {
    if (!signature_holds(s))
        return "the enclave's signature is invalid; sign it again";
    if (memcmp(s->enclavehash, secs->mrenclave, sizeof(s->enclavehash)))
        return "the manifest or Gramine changed after signing; sign it again";
    if (s->attributes.xfrm & s->attributemask.xfrm & ~host_xcr0())
        return "sgx.cpu_features requires a feature that this host lacks or has turned off";
    if ((s->attributes.flags ^ secs->attributes.flags) & s->attributemask.flags ||
        (s->attributes.xfrm ^ secs->attributes.xfrm) & s->attributemask.xfrm ||
        (s->miscselect ^ secs->miscselect) & s->miscmask)
        return "the enclave's attributes are not those that were signed; sign it again";
    return NULL;
}
