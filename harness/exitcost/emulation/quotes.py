"""Makes and checks DCAP quotes of version 3 under a test root, whose keys are public.

A quote is a header and the enclave's report, signed by the attestation key. The quoting enclave's
own report names that key and is signed by the platform's key (the PCK), whose certificate chain
ends the quote. Real verifiers require that chain to end in Intel's root, so they refuse ours.
"""

import functools
import hashlib
import itertools
import struct
from datetime import datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

_ECDSA = ec.ECDSA(SHA256())
_REPORT_BODY_SIZE = 384
# The header gives version 3, an ECDSA P-256 key, and a vendor that is not Intel.
_HEADER = struct.pack("<HH8x16s20x", 3, 2, b"exitcost TESTING")
# The fields are the header and report, the size of all that follows, the signature, the attestation
# key, the quoting enclave's report, its signature, the size of the authentication data (we have
# none), and the type and size of the certificate chain.
_LAYOUT = struct.Struct("<432sI64s64s384s64sHHI")
_SIGNATURE_OFFSET = 436
_PEM_CHAIN = 5


def _name(role: str) -> x509.Name:
    text = f"exitcost emulator TEST {role} (no security)"
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


@functools.cache
def _key(role: str) -> ec.EllipticCurvePrivateKey:
    """Derive a key from its role alone, so that one run can check the quotes of another."""
    digest = hashlib.sha256(f"exitcost emulator: {role}".encode()).digest()
    return ec.derive_private_key(int.from_bytes(digest), ec.SECP256R1())


def _certificate(role: str, issuer: str) -> x509.Certificate:
    return (
        x509.CertificateBuilder()
        .subject_name(_name(role))
        .issuer_name(_name(issuer))
        .public_key(_key(role).public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(2020, 1, 1))
        .not_valid_after(datetime(2120, 1, 1))
        .add_extension(x509.BasicConstraints(ca=role != "PCK", path_length=None), critical=True)
        .sign(_key(issuer), SHA256())
    )


def _pem(chain: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in chain) + b"\0"


@functools.cache
def _chain() -> bytes:
    links = [("PCK", "platform CA"), ("platform CA", "root"), ("root", "root")]
    return _pem([_certificate(role, issuer) for role, issuer in links])


def _quoting_enclave_report(attestation_key: bytes) -> bytes:
    """Return a report that is empty but for its report data, which is the hash of the key."""
    return struct.pack("320x32s32x", hashlib.sha256(attestation_key).digest())


def _sign(role: str, data: bytes) -> bytes:
    r, s = utils.decode_dss_signature(_key(role).sign(data, _ECDSA))
    return r.to_bytes(32) + s.to_bytes(32)


def _verify(key: object, signature: bytes, data: bytes) -> None:
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InvalidSignature
    r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
    key.verify(utils.encode_dss_signature(r, s), data, _ECDSA)


def make_quote(report: bytes) -> bytes:
    """Return a quote of the report that EREPORT made."""
    signed, chain = _HEADER + report[:_REPORT_BODY_SIZE], _chain()
    point = _key("quoting").public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    key = point[1:]
    own_report = _quoting_enclave_report(key)
    size = _LAYOUT.size - _SIGNATURE_OFFSET + len(chain)
    signatures = (_sign("quoting", signed), key, own_report, _sign("PCK", own_report))
    return _LAYOUT.pack(signed, size, *signatures, 0, _PEM_CHAIN, len(chain)) + chain


def _verified_platform_key(pem: bytes) -> object:
    """Return the key of the first certificate, or raise unless the chain ends in the test root."""
    chain = x509.load_pem_x509_certificates(pem)
    if _pem(chain) != pem:
        raise InvalidSignature
    for certificate, issuer in itertools.pairwise([*chain, _certificate("root", "root")]):
        certificate.verify_directly_issued_by(issuer)
    return chain[0].public_key()


def is_test_quote(quote: bytes) -> bool:
    """Tell whether every signature of the quote holds, up to the test root."""
    if len(quote) < _LAYOUT.size:
        return False
    signed, size, signature, key, own_report, own_signature, *rest = _LAYOUT.unpack_from(quote)
    chain = quote[_LAYOUT.size :]
    if size != len(quote) - _SIGNATURE_OFFSET or rest != [0, _PEM_CHAIN, len(chain)]:
        return False
    try:
        _verify(_verified_platform_key(chain), own_signature, own_report)
        attestation_key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b"\4" + key)
        _verify(attestation_key, signature, signed)
    except (InvalidSignature, UnsupportedAlgorithm, ValueError, TypeError, x509.InvalidVersion):
        return False
    return bytes(own_report) == _quoting_enclave_report(key)
