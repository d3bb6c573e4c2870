"""How a replica proves itself.

Anyone on a node may take over a dead replica's port. So each service is its own certificate
authority, and callers send nothing to an address that it has not vouched for.
"""

import ipaddress
import ssl
import tempfile
from datetime import UTC, datetime

from logisched.model.errors import extra

with extra("serving"):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM
_ISSUER = x509.Name.from_rfc4514_string("CN=logisched service")
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


class Authority:
    """The same seed, of up to 31 random bytes in hex, always gives the same authority."""

    def __init__(self, seed: str) -> None:
        self._key = ec.derive_private_key(int(seed, 16), ec.SECP256R1())
        own = (
            _certificate(_ISSUER, self._key, serial=1)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
        )
        self.certificate = self._sign(own)
        """What callers trust, as PEM."""

    def vouch_for(self, host: str) -> ssl.SSLContext:
        """The TLS settings of a server at this address, with a new key."""
        key = ec.generate_private_key(ec.SECP256R1())
        try:
            address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            address = x509.DNSName(host)
        subject = x509.Name.from_rfc4514_string("CN=replica")
        certificate = _certificate(subject, key, x509.random_serial_number()).add_extension(
            x509.SubjectAlternativeName([address]), critical=False
        )
        private = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as file:  # ssl takes keys from files only
            file.write(private + self._sign(certificate))
            file.flush()
            context.load_cert_chain(file.name)
        return context

    def _sign(self, certificate: x509.CertificateBuilder) -> bytes:
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = certificate.issuer_name(_ISSUER).add_extension(signer, critical=False)
        signed = certificate.sign(self._key, hashes.SHA256(), ecdsa_deterministic=True)
        return signed.public_bytes(_PEM)


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, serial: int
) -> x509.CertificateBuilder:
    """It lasts as long as its service does, whatever the nodes' clocks say."""
    return x509.CertificateBuilder(
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=serial,
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
