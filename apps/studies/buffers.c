/*
 * Throughput of find_max, SHA-256 and AES-128-GCM against buffer size, by where the data lives.
 * Under Gramine, shared memory is outside the enclave. Usage: buffers LARGEST_MB MB_PER_POINT.
 *
 * An unmodified program has no ECALLs, so one system call for each buffer stands in for the ECALL
 * that would hand it over.
 */
#include <fcntl.h>
#include <openssl/evp.h>
#include <sched.h>
#include <unistd.h>

#include "measure.h"

static uint64_t find_max(const uint8_t* data, size_t size) {
    int32_t largest = INT32_MIN;
    for (size_t i = 0; i < size / 4; i++)
        largest = ((const int32_t*)data)[i] > largest ? ((const int32_t*)data)[i] : largest;
    return largest;
}

static uint64_t sha256(const uint8_t* data, size_t size) {
    uint8_t digest[32];
    require(EVP_Digest(data, size, digest, NULL, EVP_sha256(), NULL), "SHA-256");
    return digest[0];
}

static uint64_t aes_gcm(const uint8_t* data, size_t size) {
    static const uint8_t key[16], nonce[12];
    static uint8_t out[16 * KB];
    static EVP_CIPHER_CTX* cipher;
    int written;
    if (!cipher)
        require(EVP_EncryptInit(cipher = EVP_CIPHER_CTX_new(), EVP_aes_128_gcm(), key, NULL), "AES");
    require(EVP_EncryptInit_ex(cipher, NULL, NULL, NULL, nonce), "AES");
    for (size_t done = 0; done < size; done += sizeof(out))
        EVP_EncryptUpdate(cipher, out, &written, data + done,
                          size - done < sizeof(out) ? size - done : sizeof(out));
    EVP_EncryptFinal_ex(cipher, out, &written);
    require(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, 16, out), "AES");
    return out[0];
}

static uint8_t* shared_memory(size_t size) {
    char path[] = "/dev/shm/exitcost-XXXXXX";
    int fd = mkstemp(path);
    require(fd >= 0 && !ftruncate(fd, size), path);
    uint8_t* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    unlink(path);
    require(memory != MAP_FAILED, path);
    return memory;
}

int main(int argc, char** argv) {
    static const struct {
        const char* name;
        uint64_t (*run)(const uint8_t*, size_t);
    } kernels[] = {{"find_max", find_max}, {"sha256", sha256}, {"aes_gcm", aes_gcm}};
    static const char* const forms[] = {"resident", "copied_in", "in_place"};
    require(argc == 3, "usage: buffers LARGEST_MB MB_PER_POINT");
    size_t largest = atol(argv[1]) * MB, volume = atol(argv[2]) * MB;
    uint8_t *outside = shared_memory(largest), *inside = allocate(largest);
    uint64_t state = 1, checksum = 0;
    for (size_t i = 0; i < largest / 8; i++)
        ((uint64_t*)inside)[i] = ((uint64_t*)outside)[i] = next_random(&state);

    for (size_t k = 0; k < 3; k++) {
        /* The largest sizes show the EPC, for which the cheapest kernel is enough. */
        for (size_t size = 2 * KB; size <= (k ? largest / 16 : largest); size *= 4) {
            for (int form = 0; form < 3; form++) {
                size_t passes = volume > size ? volume / size : 1;
                double began = 0;
                for (size_t pass = 0; pass <= passes; pass++) {
                    began = pass == 1 ? now() : began; /* the first pass warms up */
                    sched_yield();
                    if (form == 1)
                        memcpy(inside, outside, size);
                    checksum += kernels[k].run(form == 2 ? outside : inside, size);
                }
                char name[64];
                snprintf(name, sizeof(name), "%s_MB/s %s", kernels[k].name, forms[form]);
                report(name, size, passes * size / (now() - began) / 1e6);
            }
        }
    }
    printf("%lu\n", checksum);
    return 0;
}
