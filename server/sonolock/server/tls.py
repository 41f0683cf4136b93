"""The server's certificates: it refuses those with which no client could connect."""

import time
from dataclasses import dataclass
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from sonolock.core.errors import InvalidInputError


@dataclass(frozen=True)
class Certificates:
    """What gRPC needs for a handshake, and when each setting's file stops being valid."""

    configuration: grpc.ServerCertificateConfiguration
    expiry_utc_s: dict[str, float]


def read_certificates(tls_cert: Path, tls_key: Path, client_ca: Path | None) -> Certificates:
    """Read and check the files. gRPC itself would listen with most bad ones, and serve no one."""
    # Each file is read once, so that what was checked is what is served, even during a renewal.
    chain_pem, key_pem = tls_cert.read_bytes(), tls_key.read_bytes()
    chain = _parse(chain_pem, tls_cert)
    _check_key(key_pem, tls_key, chain[0], tls_cert)
    for certificate in chain:
        if not _is_current(certificate):
            raise _out_of_date(certificate, tls_cert)
    expiry_utc_s = {"tls_cert": _first_expiry_utc_s(chain)}

    authorities_pem = None
    if client_ca:
        authorities_pem = client_ca.read_bytes()
        authorities = _parse(authorities_pem, client_ca)
        # While an authority is being replaced, the file holds both the old one and the new one.
        if not (current := list(filter(_is_current, authorities))):
            raise _out_of_date(authorities[0], client_ca)
        expiry_utc_s["client_ca"] = _first_expiry_utc_s(current)
    configuration = grpc.ssl_server_certificate_configuration(
        [(key_pem, chain_pem)], authorities_pem
    )
    return Certificates(configuration, expiry_utc_s)


def _parse(pem: bytes, path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except (ValueError, x509.InvalidVersion):
        raise InvalidInputError(f"{path} is not a PEM file of certificates") from None


def _check_key(pem: bytes, path: Path, certificate: x509.Certificate, tls_cert: Path) -> None:
    try:
        # Testing an RSA key's primes would stall every session for tens of milliseconds.
        key = load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInputError(f"{path} is not a PEM private key without a password") from None
    curve = key.curve if isinstance(key, ec.EllipticCurvePrivateKey) else None
    if not (isinstance(key, rsa.RSAPrivateKey) or isinstance(curve, ec.SECP256R1 | ec.SECP384R1)):
        raise InvalidInputError(f"{path} must be an RSA, P-256 or P-384 key; gRPC takes no other")
    if key.public_key() != certificate.public_key():
        raise InvalidInputError(
            f"{path} is not the key that matches the first certificate in {tls_cert}"
        )


def _is_current(certificate: x509.Certificate) -> bool:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return start.timestamp() <= time.time() < end.timestamp()


def _first_expiry_utc_s(certificates: list[x509.Certificate]) -> float:
    return min(certificate.not_valid_after_utc.timestamp() for certificate in certificates)


def _out_of_date(certificate: x509.Certificate, path: Path) -> InvalidInputError:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if time.time() < start.timestamp():
        fault = f"is not valid until {start:%Y-%m-%d %H:%M} UTC; check this computer's clock"
    else:
        fault = f"expired on {end:%Y-%m-%d %H:%M} UTC; renew it"
    return InvalidInputError(
        f"the certificate {certificate.subject.rfc4514_string()} in {path} {fault}"
    )
