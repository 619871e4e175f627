"""Whom a download trusts: the system's authorities and the user's, since a mirror may redirect to public storage."""

import os
import ssl
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import httpx2

from textgen_runtime.protocol.weights import Reason
from textgen_runtime.weights.errors import WeightsError

_VARIABLE = "TEXTGEN_CA_BUNDLE"


def trusting_context() -> ssl.SSLContext:
    return _with_bundles(httpx2.create_ssl_context(), _VARIABLE)


class BundleFile:
    """All the authorities in one PEM file, the only form that botocore takes. It lasts as long as this object."""

    def __init__(self, more: str) -> None:
        from botocore.httpsession import get_cert_path

        _with_bundles(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), _VARIABLE, more)  # A bad one is named at once.
        system = ssl.get_default_verify_paths()
        hashed = Path(system.capath).glob("*.[0-9]") if system.capath and os.getenv("SSL_CERT_DIR") else ()
        files = [system.cafile or get_cert_path(True), *hashed, os.getenv(_VARIABLE), os.getenv(more)]
        if sys.platform == "linux":  # A pod has no folder for temporary files.
            descriptor = os.memfd_create("authorities")
            self.path = f"/proc/self/fd/{descriptor}"
        else:
            descriptor, self.path = tempfile.mkstemp(".pem")
            weakref.finalize(self, os.unlink, self.path)
        weakref.finalize(self, os.close, descriptor)
        for file in filter(None, files):
            with suppress(FileNotFoundError):  # A folder of authorities may hold dead links.
                os.write(descriptor, Path(file).read_bytes() + b"\n")


def _with_bundles(context: ssl.SSLContext, *variables: str) -> ssl.SSLContext:
    for bundle in filter(None, map(os.getenv, variables)):
        try:
            context.load_verify_locations(cafile=bundle)
        except OSError as error:
            message = f"the CA bundle {bundle} cannot be loaded ({error.strerror}): it must hold PEM certificates"
            raise WeightsError(Reason.UNTRUSTED_CERTIFICATE, message) from None
    return context
